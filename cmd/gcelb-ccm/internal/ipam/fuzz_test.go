package ipam

import (
	"net/netip"
	"testing"
)

// FuzzConfig checks that the range allocator can cut a block from whatever the flags accept.
func FuzzConfig(f *testing.F) {
	f.Add("10.64.0.0/14", "", int32(0), int32(0), int32(0))
	f.Add(" 010.64.0.1/14, fd00::/48", "10.96.0.0/16,fd01::/108", int32(0), int32(26), int32(112))
	f.Add("::ffff:10.64.0.0/110", "255.255.255.255/32", int32(32), int32(0), int32(0))
	f.Fuzz(func(t *testing.T, cluster, services string, size, sizeIPv4, sizeIPv6 int32) {
		options := Options{ServiceRanges: services, MaskSize: size, MaskSizeIPv4: sizeIPv4, MaskSizeIPv6: sizeIPv6}
		config, err := options.Config(RangeAllocator, cluster)
		if err != nil {
			return
		}
		for _, whole := range config.ClusterRanges {
			p := newPool(whole, config.MaskSizes[familyOf(whole)])
			block, found := p.free()
			if !found || block == (netip.Prefix{}) || !contains(whole, block) {
				t.Fatalf("%s gives the block %s", whole, block)
			}
			p.count(block, +1)
			if next, found := p.free(); found && next.Overlaps(block) {
				t.Errorf("%s gives %s after %s", whole, next, block)
			}
		}
	})
}
