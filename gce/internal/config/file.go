package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"gopkg.in/gcfg.v1"

	"github.com/gcelb/gcelb/internal/textfile"
)

// maxFileSize is far above any real file.
const maxFileSize = 64 << 10

// The keys that messages refer to in several places.
const (
	keyProject        = "project-id"
	keyNetworkProject = "network-project-id"
	keyZone           = "local-zone"
	keyNetwork        = "network-name"
	keySubnetwork     = "subnetwork-name"
	keyTokenURL       = "token-url"
	keyTokenBody      = "token-body"
)

// The values of alpha-features that have an effect. Case matters, as in cloud-provider-gcp: a feature that
// was off there must not come on, and stop work on live load balancers, when gcelb takes over.
const (
	featureILBSubsets = "ILBSubsets"
	featureSkipGroups = "SkipIGsManagement"
)

// File holds the values of a gce.conf. The zero File stands for an empty or absent one.
// After changing a field, call Normalize. Printing a File never shows token-body.
type File struct {
	Project        string `gcfg:"project-id"`
	NetworkProject string `gcfg:"network-project-id"`
	Zone           string `gcfg:"local-zone"`
	// AllZones is set by either of the keys multizone and regional.
	AllZones bool `gcfg:"-"`
	// Network and Subnetwork are names or URLs.
	Network    string `gcfg:"network-name"`
	Subnetwork string `gcfg:"subnetwork-name"`
	StackType  string `gcfg:"stack-type"`
	// PodRangeName is the last value of secondary-range-name.
	PodRangeName string `gcfg:"-"`

	NodeTags             []string `gcfg:"node-tags"`
	NodeInstancePrefix   string   `gcfg:"node-instance-prefix"`
	ExternalGroupsPrefix string   `gcfg:"external-instance-groups-prefix"`
	FirewallManagement   string   `gcfg:"firewall-rules-management"`
	Features             []string `gcfg:"alpha-features"`

	APIEndpoint string `gcfg:"api-endpoint"`
	TokenURL    string `gcfg:"token-url"`
	TokenBody   secret `gcfg:"token-body"`
}

// globalSection is what gcfg decodes [global] into. Its tags are the list of known keys.
type globalSection struct {
	File `gcfg:"-"`

	// These are not bool, because gcfg would then refuse an empty value. See parseBool.
	Multizone *[]string `gcfg:"multizone"`
	Regional  *[]string `gcfg:"regional"`

	// This is a list so that the key alone is no error.
	SecondaryRangeName []string `gcfg:"secondary-range-name"`
	// This configures a part of cloud-provider-gcp that gcelb does not have.
	ContainerAPIEndpoint []string `gcfg:"container-api-endpoint"`
}

const syntaxHint = `start with the line [global], then write one "key = value" on each line; ` +
	`a comment starts with # or ;, and a backslash is written \\ inside double quotes`

// Parse reads a gce.conf; a nil reader stands for an absent file. It returns a
// warning for each thing that it ignores, and one error for all bad values.
func Parse(r io.Reader) (file File, warnings []string, err error) {
	if r == nil {
		return File{}, nil, nil
	}
	text, err := textfile.Read(r, maxFileSize)
	if err != nil {
		return File{}, nil, fmt.Errorf("gce.conf: %w", err)
	}
	var decoded struct{ Global globalSection }
	if err := gcfg.FatalOnly(gcfg.ReadStringInto(&decoded, text)); err != nil {
		return File{}, nil, fmt.Errorf("gce.conf: %w; %s", err, syntaxHint)
	}

	file = decoded.Global.File
	multizone, multizoneErr := parseBool("multizone", decoded.Global.Multizone)
	regional, regionalErr := parseBool("regional", decoded.Global.Regional)
	file.AllZones = multizone || regional
	if names := decoded.Global.SecondaryRangeName; len(names) > 0 {
		file.PodRangeName = strings.TrimSpace(names[len(names)-1])
	}
	err = errors.Join(multizoneErr, regionalErr, file.Normalize())
	warnings = slices.Concat(unknownNames(text), file.dropIgnored())
	if err != nil {
		return File{}, warnings, fmt.Errorf("gce.conf: %w", err)
	}
	return file, warnings, nil
}

// Normalize checks every value, and rewrites it in the form that GCE uses. An empty value, which is what a
// template makes of a variable that is not set, leaves its key unset.
func (f *File) Normalize() error {
	var errs []error
	value := func(key, text string, parse func(string) (string, error)) string {
		if text = strings.TrimSpace(text); text == "" {
			return ""
		}
		parsed, err := parse(text)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
		return parsed
	}
	list := func(key string, texts []string, parse func(string) (string, error)) (distinct []string) {
		for _, text := range texts {
			if parsed := value(key, text, parse); parsed != "" && !slices.Contains(distinct, parsed) {
				distinct = append(distinct, parsed)
			}
		}
		return distinct
	}
	f.Project = value(keyProject, f.Project, projectForm.parse)
	f.NetworkProject = value(keyNetworkProject, f.NetworkProject, projectForm.parse)
	f.Zone = value(keyZone, f.Zone, zoneForm.parse)
	f.Network = value(keyNetwork, f.Network, networkForm.parse)
	f.Subnetwork = value(keySubnetwork, f.Subnetwork, subnetworkForm.parse)
	f.StackType = value("stack-type", f.StackType, anyText)
	f.NodeTags = list("node-tags", f.NodeTags, tagForm.parse)
	f.NodeInstancePrefix = value("node-instance-prefix", f.NodeInstancePrefix, prefixForm.parse)
	f.ExternalGroupsPrefix = value("external-instance-groups-prefix", f.ExternalGroupsPrefix, prefixForm.parse)
	f.FirewallManagement = value("firewall-rules-management", f.FirewallManagement, enabledForm.parse)
	f.Features = list("alpha-features", f.Features, anyText)
	f.APIEndpoint = value("api-endpoint", f.APIEndpoint, parseAPIEndpoint)
	f.TokenURL = value(keyTokenURL, f.TokenURL, parseTokenURL)
	return errors.Join(errs...)
}

// Region returns the region of the file's zone, or "" if it names none.
func (f *File) Region() string {
	return f.Zone[:max(0, strings.LastIndexByte(f.Zone, '-'))]
}

// ProjectOfNetwork returns the project that holds the network, by whichever key names one.
func (f *File) ProjectOfNetwork() string {
	inNetwork, _, _ := networkForm.split(f.Network)
	inSubnetwork, _, _ := subnetworkForm.split(f.Subnetwork)
	return cmp.Or(f.NetworkProject, inNetwork, inSubnetwork, f.Project)
}

// ManagesFirewalls reports whether the controller is to write firewall rules.
func (f *File) ManagesFirewalls() bool { return f.FirewallManagement != "disabled" }
