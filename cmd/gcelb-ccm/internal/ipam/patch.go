package ipam

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/internal/lease"
)

// nodePatch is a strategic merge patch of a Node.
type nodePatch struct {
	Metadata patchMetadata `json:"metadata"`
	Spec     patchSpec     `json:"spec,omitzero"`
	Status   patchStatus   `json:"status,omitzero"`
}

type patchMetadata struct {
	// UID and ResourceVersion are preconditions.
	UID             types.UID `json:"uid"`
	ResourceVersion string    `json:"resourceVersion,omitempty"`
	// A nil value removes the annotation.
	Annotations map[string]*string `json:"annotations,omitempty"`
}

type patchSpec struct {
	PodCIDR  netip.Prefix   `json:"podCIDR"`
	PodCIDRs []netip.Prefix `json:"podCIDRs"`
}

type patchStatus struct {
	Conditions []v1.NodeCondition `json:"conditions"`
}

func specWith(ranges []netip.Prefix) patchSpec {
	return patchSpec{PodCIDR: ranges[0], PodCIDRs: ranges}
}

// patch changes node, and fails if another Node has taken its name.
func (c Cluster) patch(ctx context.Context, node *v1.Node, patch nodePatch, subresources ...string) (*v1.Node, error) {
	patch.Metadata.UID = node.UID
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var patched *v1.Node
	// A former leader could give out a range that its successor has given already.
	err = lease.Write(ctx, func() (err error) {
		patched, err = c.Nodes.Patch(ctx, node.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, subresources...)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("patching the Node: %w", err)
	}
	return patched, nil
}
