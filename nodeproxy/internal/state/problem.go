package state

import "fmt"

// Problem is something the operator should know of, and that does not stop the
// proxy from serving everything else. It becomes a Warning event.
type Problem struct {
	// Service is nil for a problem with the node as a whole.
	Service *Service
	// Reason is a fixed UpperCamelCase word.
	Reason  string
	Message string
}

// Problemf returns a Problem with a formatted message.
func Problemf(service *Service, reason, format string, args ...any) Problem {
	return Problem{Service: service, Reason: reason, Message: fmt.Sprintf(format, args...)}
}
