package transfer

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/virtshift/virtshift/internal/base/userfile"
)

// receiptFile is in a cluster's directory while an import is unfinished.
const receiptFile = ".virtshift-import"

// receipt lists the files that an import writes, so that the run after a kill can tell them from the user's files.
type receipt struct {
	Cluster string `json:"cluster"`
	// SHA256 has the checksum of each file, by its path in the directory.
	SHA256 map[string]string `json:"sha256"`
}

func checksumOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func writeReceipt(dir, clusterName string, f files, names []string) error {
	r := receipt{Cluster: clusterName, SHA256: map[string]string{}}
	for _, name := range names {
		r.SHA256[name] = checksumOf(f[name])
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return writeUnpacked(filepath.Join(dir, receiptFile), text, false)
}

func removeReceipt(dir string) error {
	if err := os.Remove(filepath.Join(dir, receiptFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// removeUnfinished deletes the files that a killed import of a cluster wrote, since other options give them other contents.
// A file that has been changed since then stays.
func removeUnfinished(dir, clusterName string) error {
	var r receipt
	text, err := userfile.Read(filepath.Join(dir, receiptFile), maxFilesBytes)
	if err != nil || json.Unmarshal(text, &r) != nil || r.Cluster != clusterName {
		return nil // Without a receipt, every file counts as the user's.
	}
	for name, checksum := range r.SHA256 {
		if !isCarried(name) {
			continue
		}
		file := filepath.Join(dir, name)
		content, err := userfile.Read(file, maxFilesBytes)
		if err != nil || checksumOf(content) != checksum {
			continue
		}
		if name == assetsStamp {
			err = os.Truncate(file, 0) // A blank stamp still says that assets/ is ours.
		} else {
			err = os.Remove(file)
		}
		if err != nil {
			return err
		}
	}
	return removeReceipt(dir)
}
