package cluster

// Finding is a named fault, with the lines that show it and what to do next.
type Finding struct {
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	Remedy   string   `json:"remedy"`
}

// Severity tells causes from their symptoms.
type Severity string

// The severities.
const (
	SeverityCause Severity = "cause"
	SeverityNote  Severity = "note"
)
