package spec

import (
	"regexp"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"
)

// BackendSettings are those that an administrator may also make by hand. A nil field leaves that setting as it is.
type BackendSettings struct {
	// LogSampleRate is zero to turn logging off.
	LogSampleRate *float64
	// SecurityPolicy is the name of a Cloud Armor policy, or empty for none.
	SecurityPolicy *string
	TrackUDP       *bool
}

// Logs reports whether the Service asks for logging.
func (s BackendSettings) Logs() bool { return ptr.Deref(s.LogSampleRate, 0) > 0 }

// NamesSecurityPolicy reports whether the Service asks for a Cloud Armor policy.
func (s BackendSettings) NamesSecurityPolicy() bool { return ptr.Deref(s.SecurityPolicy, "") != "" }

func (r *reader) backendSettings() BackendSettings {
	s := BackendSettings{LogSampleRate: r.logSampleRate(), SecurityPolicy: r.securityPolicy()}
	if value := r.oneOf(TrackUDPKey, "true", "false"); value != "" {
		s.TrackUDP = new(value == "true")
	}
	return s
}

// fraction is a decimal from 0 to 1. The chart's admission policy has the same pattern.
var fraction = regexp.MustCompile(`^(0|0?[.][0-9]+|1([.]0+)?)$`)

func (r *reader) logSampleRate() *float64 {
	value, ok := r.text(LoggingKey)
	switch rate, err := strconv.ParseFloat(value, 64); {
	case !ok:
		return nil
	case strings.EqualFold(value, "off"):
		return new(0.0)
	case err == nil && fraction.MatchString(value):
		return &rate
	}
	r.reject(LoggingKey, "a sample rate from 0 to 1, or off")
	return nil
}

// securityPolicy refuses an empty value, so that a template's blank neither removes a policy nor passes for one.
func (r *reader) securityPolicy() *string {
	value, ok := r.text(SecurityPolicyKey)
	switch name := strings.ToLower(value); {
	case !ok:
		return nil
	case name == "none":
		return new("")
	case IsResourceName(name):
		return &name
	}
	r.reject(SecurityPolicyKey, "the name of a Cloud Armor network edge policy, or none")
	return nil
}
