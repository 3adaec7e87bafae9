package health

import (
	"context"
	"io"
	"net/http"
)

// maxReplyLen bounds what is read from a data plane or from another node's proxy.
const maxReplyLen = 64 << 10

type httpReply struct {
	code   int
	header http.Header
	body   []byte
}

// get uses a bare transport, which follows no redirect and uses no HTTP proxy.
func get(ctx context.Context, target string) (*httpReply, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyLen))
	return &httpReply{code: resp.StatusCode, header: resp.Header, body: body}, err
}

func (r *httpReply) writeTo(w http.ResponseWriter) {
	for _, name := range []string{"Content-Type", "X-Content-Type-Options", weightHeader} {
		if value := r.header.Get(name); value != "" {
			w.Header().Set(name, value)
		}
	}
	w.WriteHeader(r.code)
	_, _ = w.Write(r.body) // A prober that has left needs no answer.
}
