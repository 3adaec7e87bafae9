package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/internal/admin"
)

// format is the value of --output. It is empty for a person.
type format string

const (
	formatJSON format = "json"
	formatYAML format = "yaml"
)

func (f *format) String() string { return string(*f) }

func (f *format) Type() string { return "json|yaml" }

func (f *format) Set(text string) error {
	if *f = format(strings.ToLower(text)); *f != formatJSON && *f != formatYAML {
		return fmt.Errorf("it must be %s or %s", formatJSON, formatYAML)
	}
	return nil
}

// show prints result in the chosen format, or else calls printText.
func show[T any](a *app, result T, printText func(T)) error {
	switch a.format {
	case formatJSON:
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	case formatYAML:
		text, err := yaml.Marshal(result)
		if err == nil {
			_, err = os.Stdout.Write(text)
		}
		return err
	}
	printText(result)
	return nil
}

// list is a result that is nothing but its items.
type list[T any] struct {
	Items []T `json:"items"`
}

// during shows progress while work runs.
func during[T any](a *app, doing string, work func() (T, error)) (T, error) {
	defer a.notes.Progress(doing)()
	return work()
}

// detailf is for a message that gives nothing to do.
func (a *app) detailf(format string, args ...any) {
	if a.verbose {
		a.notes.Line(ui.Faint.Sprintf(format, args...))
	}
}

func (a *app) warnf(format string, args ...any) {
	a.notes.Line(ui.Yellow.Of("warning: "), ui.Plain.Sprintf(format, args...))
}

func (a *app) confirm(ctx context.Context, question string) error {
	if !ui.IsTerminal(os.Stdin) {
		return usagef("nothing was changed: there is no terminal to ask at, so add --yes")
	}
	fmt.Fprint(os.Stderr, question, " [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // The end of input is a no.
		answer <- line
	}()
	var line string
	select {
	case line = <-answer:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		a.notes.Line()
	}
	if word := strings.ToLower(strings.TrimSpace(line)); word == "y" || word == "yes" {
		return nil
	}
	return errors.New("nothing was changed")
}

// separate comes between two results in one stream.
func (a *app) separate() {
	switch a.format {
	case formatJSON:
	case formatYAML:
		a.out.Linef("---")
	default:
		a.out.Line()
		a.out.Line(ui.Faint.Of("At " + time.Now().Format(time.TimeOnly)))
	}
}

func (a *app) printSite(site admin.Site) {
	a.out.Line(ui.Faint.Sprintf("Cluster %s, project %s, region %s", site.ClusterID, site.Project, site.Region))
}

func (a *app) printWarnings(warnings []string) {
	for _, warning := range warnings {
		a.out.Line(ui.Yellow.Of("  warning: "), ui.Plain.Of(warning))
	}
}

func (a *app) printNotes(notes ...string) {
	for _, note := range notes {
		if a.verbose {
			a.out.Line(ui.Faint.Of("  note: " + note))
		}
	}
}

func (a *app) printKeptAddresses(kept []admin.KeptAddress) {
	if len(kept) == 0 {
		return
	}
	a.out.Line()
	a.out.Line(ui.Bold.Of("kept addresses"), ui.Plain.Of(": to release one, run gcelb gc --delete --address=NAME"))
	for _, address := range kept {
		a.out.Linef("    %s  %s, for the next Service %s", address.Name, address.IP, address.Service)
	}
}

func count[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}
