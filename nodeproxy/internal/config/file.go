package config

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/gcelb/gcelb/internal/textfile"
)

// maxFileSize is the most that a ConfigMap holds.
const maxFileSize = 1 << 20

const filePollPeriod = 2 * time.Second

// file is a configuration file as it was when the settings were taken from it.
type file struct {
	path string
	data []byte
}

// WatchFile returns an error once the configuration file differs from what was
// loaded. As with kube-proxy, a restart is how an edit to the ConfigMap takes
// effect. It returns nil when ctx ends, or at once if there is no file.
func (c *Config) WatchFile(ctx context.Context) error {
	if c.file.path == "" {
		return nil
	}
	changed := func(context.Context) (bool, error) {
		data, err := readFile(c.file.path)
		return err == nil && !bytes.Equal(data, c.file.data), nil
	}
	if wait.Interrupted(wait.PollUntilContextCancel(ctx, filePollPeriod, false, changed)) {
		return nil
	}
	return fmt.Errorf("%s changed; exiting to start afresh", c.file.path)
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := textfile.Read(f, maxFileSize)
	return []byte(text), err
}

// load reads the file. Like kube-proxy, it only warns of fields
// that it does not know, which another version may have.
func (f *file) load() (source *v1alpha1.KubeProxyConfiguration, warnings []string, err error) {
	if f.data, err = readFile(f.path); err != nil {
		return nil, nil, err
	}
	document, err := findDocument(f.data)
	if err != nil {
		return nil, nil, err
	}
	source = newSource()
	if err := yaml.Unmarshal(document, source); err != nil {
		if bad, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s takes a value of type %s, not a %s; numbers and booleans go without quotes",
				bad.Field, bad.Type, bad.Value)
		}
		return nil, nil, err
	}
	if err := yaml.UnmarshalStrict(document, newSource()); err != nil {
		warnings = append(warnings, fmt.Sprintf("Part of %s is ignored: %v", f.path, err))
	}
	setDefaults(source)
	return source, warnings, nil
}

// findDocument picks the KubeProxyConfiguration out of a file, which may hold
// other documents as kubeadm's does.
func findDocument(data []byte) ([]byte, error) {
	apiVersion := v1alpha1.SchemeGroupVersion.String()
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	var found []byte
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		var meta metav1.TypeMeta
		if err := yaml.Unmarshal(document, &meta); err != nil {
			return nil, fmt.Errorf("it is not a YAML object; look for tabs, non-breaking spaces or pasted markup: %w", err)
		}
		switch {
		case meta.Kind != kind:
		case meta.APIVersion != apiVersion:
			return nil, fmt.Errorf("apiVersion is %q; use %q", meta.APIVersion, apiVersion)
		case found != nil:
			return nil, fmt.Errorf("the file holds more than one %s; keep one", kind)
		default:
			found = document
		}
	}
	if found == nil {
		return nil, fmt.Errorf(`the file holds no %s; it must have "apiVersion: %s" and "kind: %[1]s"`, kind, apiVersion)
	}
	return found, nil
}

// WriteFile saves the settings as a KubeProxyConfiguration.
func (c *Config) WriteFile(path string) error {
	data, err := yaml.Marshal(c.Source)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
