package spec

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/internal/diag"
)

// MaxAnnotationBytes is the longest value that is read, source ranges aside.
const MaxAnnotationBytes = 4096

var resourceName = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)

// IsResourceName reports whether Compute Engine accepts name as that of a resource.
func IsResourceName(name string) bool { return resourceName.MatchString(name) }

// reader reads a Service's settings and gathers what is wrong with them, so that one condition
// can name every mistake.
type reader struct {
	service  *v1.Service
	errs     []error
	warnings []diag.Diagnostic
	// misspeltType is an unknown key that is close to TypeKey or OldTypeKey.
	misspeltType string
}

func (r *reader) failf(format string, args ...any) {
	r.errs = append(r.errs, diag.Invalidf(format, args...))
}

func (r *reader) warnf(reason diag.Code, format string, args ...any) {
	r.warnings = append(r.warnings, diag.Warningf(reason, format, args...))
}

func (r *reader) err() error { return errors.Join(r.errs...) }

// reject reports that the value of key is not what was expected.
func (r *reader) reject(key Key, expected string) {
	r.failf("annotation %s is %.80q; it must be %s", key, r.raw(key), expected)
}

func (r *reader) raw(key Key) string { return r.service.Annotations[string(key)] }

func (r *reader) has(key Key) bool {
	_, ok := r.service.Annotations[string(key)]
	return ok
}

// text returns the value of key without surrounding space, and whether there is one to read.
func (r *reader) text(key Key) (string, bool) {
	if size := len(r.raw(key)); size > MaxAnnotationBytes {
		r.failf("annotation %s has %d bytes; the limit is %d", key, size, MaxAnnotationBytes)
		return "", false
	}
	return strings.TrimSpace(r.raw(key)), r.has(key)
}

// oneOf returns the choice that the value of key spells in any case, or "" if key is absent or wrong.
func (r *reader) oneOf(key Key, choices ...string) string {
	value, ok := r.text(key)
	if !ok {
		return ""
	}
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, value) }); i >= 0 {
		return choices[i]
	}
	r.reject(key, strings.Join(choices, " or "))
	return ""
}

func (r *reader) isTrue(key Key) bool { return r.oneOf(key, "true", "false") == "true" }

// names returns the resource names that the value of key lists.
func (r *reader) names(key Key, most int, expected string) []string {
	value, _ := r.text(key)
	names := splitList(strings.ToLower(value))
	if len(names) > most || slices.ContainsFunc(names, func(name string) bool { return !IsResourceName(name) }) {
		r.reject(key, expected)
		return nil
	}
	return names
}

// count returns the number that is the value of key, or zero.
func (r *reader) count(key Key, most int64) int64 {
	value, ok := r.text(key)
	if !ok {
		return 0
	}
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < 1 || n > most {
		r.reject(key, fmt.Sprintf("a whole number from 1 to %d", most))
		return 0
	}
	return n
}

// seconds returns the duration that is the value of key. A bare number counts seconds.
func (r *reader) seconds(key Key, least, most int64) (int64, bool) {
	value, ok := r.text(key)
	if !ok {
		return 0, false
	}
	if _, err := strconv.Atoi(value); err == nil {
		value += "s"
	}
	d, err := time.ParseDuration(strings.ToLower(value))
	n := int64(d / time.Second)
	if err != nil || d%time.Second != 0 || n < least || n > most {
		r.reject(key, fmt.Sprintf("whole seconds from %ds to %ds", least, most))
		return 0, false
	}
	return n, true
}

// splitList splits at commas and line ends, as a YAML block leaves them, and drops empty items.
func splitList(value string) []string {
	var items []string
	for item := range strings.FieldsFuncSeq(value, func(c rune) bool { return c == ',' || c == '\n' }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
