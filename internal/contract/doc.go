// Package contract tests what holds for the module as a whole: its exported
// names, its layers, and the links in its docs.
package contract
