package addons

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The memory that YAML takes to parse follows the number of its values, so a limit on bytes alone is not enough.
const (
	// MaxFileBytes is several times the largest bundles of CRDs that operators publish. It also holds once aliases are expanded.
	MaxFileBytes = 32 << 20
	// maxDocumentValues is far more than an object can have, since etcd stores none over 1.5 MiB. It leaves room for a long List.
	maxDocumentValues = 500_000
	maxFileValues     = 2_000_000
	maxDocuments      = 100_000
	// bytesPerValue is what each value that an alias repeats counts for, besides its text.
	bytesPerValue = MaxFileBytes / maxFileValues
)

// checkLimits refuses the documents of a file that would take too much memory to decode.
func checkLimits(documents [][]byte) error {
	values, budget := 0, MaxFileBytes
	for i, document := range documents {
		count := countValues(document)
		if count > maxDocumentValues {
			return fmt.Errorf("document %d has more than the limit of %d values", i+1, maxDocumentValues)
		}
		values += count
		budget -= len(document)
	}
	if values > maxFileValues {
		return fmt.Errorf("it has more than the limit of %d values", maxFileValues)
	}
	for i, document := range documents {
		if !bytes.ContainsRune(document, '&') || !bytes.ContainsRune(document, '*') {
			continue
		}
		var root yaml.Node
		if err := yaml.Unmarshal(document, &root); err != nil {
			return fmt.Errorf("document %d: %w", i+1, notAnObject(err))
		}
		budget -= aliasSizes{}.added(&root)
		if budget < 0 {
			return fmt.Errorf("document %d: its aliases expand the file to more than the limit of %d MiB", i+1, MaxFileBytes>>20)
		}
	}
	return nil
}

// countValues estimates a document's values without parsing it. It counts the punctuation that can start a value, also inside text.
func countValues(document []byte) (count int) {
	for _, punctuation := range []byte(",:-?[{") {
		count += bytes.Count(document, []byte{punctuation})
	}
	return count
}

// aliasSizes has the expanded size of each node that has been measured, so that no alias is followed twice.
type aliasSizes map[*yaml.Node]int

// added returns the bytes that the aliases in and below a node add to a document.
func (sizes aliasSizes) added(node *yaml.Node) (total int) {
	if node.Kind == yaml.AliasNode {
		return sizes.expanded(node.Alias)
	}
	for _, child := range node.Content {
		total = min(total+sizes.added(child), MaxFileBytes+1)
	}
	return total
}

func (sizes aliasSizes) expanded(node *yaml.Node) int {
	if size, measured := sizes[node]; measured {
		return size
	}
	if node.Anchor != "" {
		sizes[node] = MaxFileBytes + 1 // This is what an anchor that contains itself will find.
	}
	size := len(node.Value) + bytesPerValue
	if node.Kind == yaml.AliasNode {
		size = sizes.expanded(node.Alias)
	}
	for _, child := range node.Content {
		size = min(size+sizes.expanded(child), MaxFileBytes+1)
	}
	if node.Anchor != "" {
		sizes[node] = size
	}
	return size
}
