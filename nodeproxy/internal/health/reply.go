package health

import "net/http"

func statusCode(ok bool) int {
	if ok {
		return http.StatusOK
	}
	return http.StatusServiceUnavailable
}

func writeJSON[T nodeReply | serviceReply | peerReply](
	w http.ResponseWriter, ok bool, reply T, marshal func(any) ([]byte, error),
) {
	body, err := marshal(reply)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(statusCode(ok))
	_, _ = w.Write(body) // A prober that has left needs no answer.
}

// statusWriter notes the status of a reply.
type statusWriter struct {
	http.ResponseWriter
	code int
}

func (w *statusWriter) WriteHeader(code int) {
	w.code = code
	w.ResponseWriter.WriteHeader(code)
}
