package config

import (
	"cmp"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/kube-proxy/config/v1alpha1"
)

// Load combines the parsed flags with the configuration file, and checks the
// result. The error names every bad setting. Warnings name what is ignored.
func (o *Options) Load() (config *Config, warnings []string, err error) {
	source := o.source.DeepCopy()
	if o.file.path == "" {
		// kube-proxy's flags set these for every mode.
		t := source.IPTables
		source.NFTables = v1alpha1.KubeProxyNFTablesConfiguration{
			MasqueradeBit: t.MasqueradeBit,
			MasqueradeAll: t.MasqueradeAll,
			SyncPeriod:    t.SyncPeriod,
			MinSyncPeriod: t.MinSyncPeriod,
		}
	} else {
		if source, warnings, err = o.file.load(); err != nil {
			return nil, nil, fmt.Errorf("reading --config %s: %w", o.file.path, err)
		}
		o.override(source)
		warnings = append(warnings, ignored(o.fileFlags, "--config is given; set it in the file")...)
	}
	warnings = append(warnings, ignored(o.unusedFlags, "this proxy has no such setting")...)

	config, ofValues, err := o.resolve(source)
	return config, append(warnings, ofValues...), err
}

// override applies the flags that take precedence over the file.
func (o *Options) override(file *v1alpha1.KubeProxyConfiguration) {
	flags := o.source
	// As in kube-proxy, an empty name counts as none.
	file.HostnameOverride = cmp.Or(flags.HostnameOverride, file.HostnameOverride)

	to, from := &file.Logging, &flags.Logging
	for name, apply := range map[string]func(){
		"windows-service":         func() { file.WindowsRunAsService = flags.WindowsRunAsService },
		"forward-healthcheck-vip": func() { file.Winkernel.ForwardHealthCheckVip = flags.Winkernel.ForwardHealthCheckVip },

		"v":                         func() { to.Verbosity = from.Verbosity },
		"vmodule":                   func() { to.VModule = from.VModule },
		"logging-format":            func() { to.Format = from.Format },
		"log-flush-frequency":       func() { to.FlushFrequency = from.FlushFrequency },
		"log-text-split-stream":     func() { to.Options.Text.SplitStream = from.Options.Text.SplitStream },
		"log-text-info-buffer-size": func() { to.Options.Text.InfoBufferSize = from.Options.Text.InfoBufferSize },
		"log-json-split-stream":     func() { to.Options.JSON.SplitStream = from.Options.JSON.SplitStream },
		"log-json-info-buffer-size": func() { to.Options.JSON.InfoBufferSize = from.Options.JSON.InfoBufferSize },
	} {
		if o.all.Changed(name) {
			apply()
		}
	}
}

func ignored(fs *pflag.FlagSet, because string) []string {
	var warnings []string
	fs.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			warnings = append(warnings, fmt.Sprintf("--%s is ignored because %s", f.Name, because))
		}
	})
	return warnings
}

// turnedOff says whether an address flag was given, and empty. In a file, empty
// means the default.
func (o *Options) turnedOff(flag string) bool {
	return o.file.path == "" && o.all.Changed(flag) && o.all.Lookup(flag).Value.String() == ""
}
