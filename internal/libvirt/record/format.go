package record

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/internal/base/fault"
)

const (
	// newestFormat is the last that this release reads. testdata has a sample of each.
	newestFormat = 3
	namespace    = "https://github.com/virtshift/virtshift"
)

// ErrForeign says that a network carries no record of its own.
var ErrForeign = errors.New("not made by virtshift")

type element struct {
	XMLName xml.Name `xml:"https://github.com/virtshift/virtshift cluster"`
	Version string   `xml:"version,attr"`
	JSON    string   `xml:",chardata"`
}

// Decode reads the record in a network's persistent XML.
func Decode(network *libvirtxml.Network) (*State, error) {
	stored, _, _ := find(network)
	if stored == nil {
		return nil, fmt.Errorf("network %s was %w", network.Name, ErrForeign)
	}
	version, err := strconv.Atoi(stored.Version)
	if version > newestFormat {
		return nil, fault.New("cluster %s was made by a newer virtshift: its record has format version %d and this release reads up to %d", network.Name, version, newestFormat).Remedy("upgrade virtshift")
	}
	var record storedState
	if err == nil {
		err = json.Unmarshal([]byte(stored.JSON), &record)
	}
	if err == nil && (!record.Plan.Network.CIDR.IsValid() || slices.ContainsFunc(record.Plan.Nodes, func(n storedNode) bool { return !n.IP.IsValid() })) {
		err = errors.New("it names no subnet, or a node with no address")
	}
	if err != nil {
		return nil, fmt.Errorf("the record on network %s is damaged (see `virsh net-dumpxml --inactive %s`): %w", network.Name, network.Name, err)
	}
	// A copy of our network's XML carries the record too, and owns nothing.
	if record.UUID.String() != network.UUID {
		return nil, fmt.Errorf("network %s was %w, though it is a copy of %s", network.Name, ErrForeign, record.Plan.Name)
	}
	return record.load(), nil
}

// stamp puts the record into a network's XML, keeping other programs' metadata.
func (r *State) stamp(network *libvirtxml.Network) error {
	stored := store(r)
	// Marshal escapes <, > and &, so the JSON is valid as XML text.
	body, err := json.Marshal(stored)
	if err != nil {
		return fmt.Errorf("encoding the record of %s: %w", r.Plan.Name, err)
	}
	_, before, after := find(network)
	network.UUID = r.UUID.String()
	network.Metadata = &libvirtxml.NetworkMetadata{XML: fmt.Sprintf(
		`%s<virtshift:cluster xmlns:virtshift="%s" version="%d">%s</virtshift:cluster>%s`, before, namespace, lowestFormat(reflect.ValueOf(stored)), body, after)}
	return nil
}

// lowestFormat is the lowest format that can express a stored value, going by the tags of the fields that are set.
func lowestFormat(value reflect.Value) int {
	format := 1
	switch value.Kind() {
	case reflect.Pointer:
		format = lowestFormat(value.Elem())
	case reflect.Slice, reflect.Map:
		for _, item := range value.Seq2() {
			format = max(format, lowestFormat(item))
		}
	case reflect.Struct:
		for field, item := range value.Fields() {
			isEmpty := item.IsZero() || (item.Kind() == reflect.Slice || item.Kind() == reflect.Map) && item.Len() == 0
			if (field.IsExported() || field.Anonymous) && !isEmpty {
				tagged, _ := strconv.Atoi(field.Tag.Get("format"))
				format = max(format, tagged, lowestFormat(item))
			}
		}
	}
	return format
}

// DomainMetadata marks a domain as the cluster's, for people and programs that look at it.
func (r *State) DomainMetadata() string {
	return fmt.Sprintf(`<virtshift:node xmlns:virtshift="%s" version="1" cluster="%s"/>`, namespace, r.UUID)
}

// IsNode reports whether a domain has the mark of DomainMetadata.
func IsNode(domain *libvirtxml.Domain) bool {
	return domain.Metadata != nil && strings.Contains(domain.Metadata.XML, namespace)
}

// find returns our element of a network's metadata, and the text around it.
func find(network *libvirtxml.Network) (stored *element, before, after string) {
	if network.Metadata == nil {
		return nil, "", ""
	}
	text := network.Metadata.XML
	decoder := xml.NewDecoder(strings.NewReader(text))
	for {
		offset := decoder.InputOffset()
		token, err := decoder.Token()
		if err != nil {
			return nil, text, ""
		}
		if start, ok := token.(xml.StartElement); ok && start.Name.Space == namespace {
			stored = new(element)
			if decoder.DecodeElement(stored, &start) == nil {
				return stored, text[:offset], text[decoder.InputOffset():]
			}
		}
	}
}

// textOf is the record in a network's XML as it is stored, or empty.
func textOf(network *libvirtxml.Network) string {
	if stored, _, _ := find(network); stored != nil {
		return stored.JSON
	}
	return ""
}
