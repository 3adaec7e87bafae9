//go:build !linux

package main

import (
	"context"

	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/netns"
)

func startPackets(context.Context, *console, *lab.Lab) (packets, error) {
	return nil, netns.ErrUnavailable
}

func runShell(context.Context, *console, *lab.Lab, []string) error {
	return netns.ErrUnavailable
}

func runClusterShell(context.Context, *labOptions, []string) error {
	return netns.ErrUnavailable
}

func runMigration(context.Context, *migrationOptions) error {
	return netns.ErrUnavailable
}
