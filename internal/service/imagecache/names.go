// Package imagecache is a pull-through registry for the images of releases.
//
// Nodes go on to the source when a mirror fails to give a manifest, but stay with
// the mirror once it has. So while the source answers, a manifest is served only if its
// blobs can be too. While it does not, the cache offers whatever part of an image it has.
package imagecache

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/virtshift/virtshift/internal/base/registry"
)

// PathOf is a repository's name in the cache. A name may hold no colon, and a host's no underscore.
func PathOf(repository string) string { return strings.Replace(repository, ":", "_", 1) }

// Auth is a cluster's login to the cache. Its password holds that cluster's own logins
// to the repositories, so the cache borrows them for each request and stores none.
func Auth(logins registry.Logins, repositories []string) string {
	needed := map[string][2]string{}
	for _, repository := range repositories {
		if login, found := logins.ForImage(repository); found {
			needed[repository] = [2]string{login.Username, login.Password}
		}
	}
	text, _ := json.Marshal(needed)
	return base64.StdEncoding.EncodeToString([]byte("virtshift:" + base64.RawURLEncoding.EncodeToString(text)))
}

// LoginsOf reads what Auth wrote.
func LoginsOf(r *http.Request) (logins registry.Logins, ok bool) {
	var given map[string][2]string
	_, password, _ := r.BasicAuth()
	text, err := base64.RawURLEncoding.DecodeString(password)
	if err != nil || json.Unmarshal(text, &given) != nil {
		return nil, false
	}
	logins = registry.Logins{}
	for repository, login := range given {
		logins[repository] = authn.AuthConfig{Username: login[0], Password: login[1]}
	}
	return logins, true
}
