package workload

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Conf returns the controller's gce.conf, or nil if it has none. It can read one only from a ConfigMap.
func (w Workload) Conf(ctx context.Context, kube kubernetes.Interface) ([]byte, error) {
	file := w.value("cloud-config")
	if file == "" {
		return nil, nil
	}
	for _, mount := range w.container.VolumeMounts {
		i := slices.IndexFunc(w.volumes, func(volume v1.Volume) bool { return volume.Name == mount.Name })
		rest, inside := strings.CutPrefix(file+"/", path.Clean(mount.MountPath)+"/")
		if i >= 0 && inside && w.volumes[i].ConfigMap != nil {
			return w.readKey(ctx, kube, w.volumes[i].ConfigMap, path.Join(mount.SubPath, rest))
		}
	}
	return nil, errors.New(file + " is not in a ConfigMap")
}

func (w Workload) readKey(ctx context.Context, kube kubernetes.Interface, source *v1.ConfigMapVolumeSource, key string) ([]byte, error) {
	if i := slices.IndexFunc(source.Items, func(item v1.KeyToPath) bool { return item.Path == key }); i >= 0 {
		key = source.Items[i].Key
	}
	configMap, err := kube.CoreV1().ConfigMaps(w.Namespace).Get(ctx, source.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	text, found := configMap.Data[key]
	if !found {
		return nil, fmt.Errorf("ConfigMap %s/%s has no key %s", w.Namespace, source.Name, key)
	}
	return []byte(text), nil
}
