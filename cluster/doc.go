// Package cluster holds the values that the rest of virtshift passes around:
// the Spec that a user asks for, the Plan that follows from it, and the Events
// and Findings of a run. It parses bytes; it opens no file and no socket.
package cluster
