package ignition

import (
	"encoding/json"
	"strings"
)

// object is a JSON object whose members pass through unread, whatever spec they belong to.
type object map[string]json.RawMessage

// take removes a member and decodes it. Like Ignition, it matches the key in any letter case.
func (o object) take(key string, value any) error {
	for name, member := range o {
		if !strings.EqualFold(name, key) {
			continue
		}
		delete(o, name)
		if string(member) == "null" {
			continue
		}
		if err := json.Unmarshal(member, value); err != nil {
			return err
		}
	}
	return nil
}

// encode is for strings, our own structs and JSON that was just decoded, none of which can fail.
func encode(value any) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}
