package resource

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// State is a set of cloud resources, indexed so that planning one Service costs the same however
// many others there are. It is not safe for concurrent use.
type State struct {
	objects  map[Ref]*Object
	byKind   index[Kind]
	byPrefix index[namePrefix]
	byIP     index[netip.Addr]
	users    index[Ref]
	// addresses are indexed by description.
	addresses index[string]
}

// namePrefix groups the resources of one kind whose names agree up to the first dash.
type namePrefix struct {
	kind Kind
	text string
}

func prefixOf(ref Ref) namePrefix {
	text, _, _ := strings.Cut(ref.Name, "-")
	return namePrefix{ref.Kind, text}
}

type index[K comparable] map[K]sets.Set[*Object]

func (x index[K]) add(key K, o *Object) {
	if x[key] == nil {
		x[key] = sets.New[*Object]()
	}
	x[key].Insert(o)
}

func (x index[K]) remove(key K, o *Object) {
	if x[key].Delete(o).Len() == 0 {
		delete(x, key)
	}
}

// NewState returns a State that holds objects.
func NewState(objects ...*Object) *State {
	s := &State{
		objects:   map[Ref]*Object{},
		byKind:    index[Kind]{},
		byPrefix:  index[namePrefix]{},
		byIP:      index[netip.Addr]{},
		users:     index[Ref]{},
		addresses: index[string]{},
	}
	for _, o := range objects {
		s.Put(o)
	}
	return s
}

// Put adds o, or replaces the object of the same Ref.
func (s *State) Put(o *Object) {
	s.Remove(o.Ref)
	s.objects[o.Ref] = o
	s.byKind.add(o.Kind, o)
	s.byPrefix.add(prefixOf(o.Ref), o)
	if o.IP.IsValid() {
		s.byIP.add(o.IP, o)
	}
	if o.Kind == Address {
		s.addresses.add(o.Description, o)
	}
	for _, used := range o.Uses {
		s.users.add(used, o)
	}
}

// Remove forgets the object named by ref, if there is one.
func (s *State) Remove(ref Ref) {
	o := s.objects[ref]
	if o == nil {
		return
	}
	delete(s.objects, ref)
	s.byKind.remove(o.Kind, o)
	s.byPrefix.remove(prefixOf(ref), o)
	s.byIP.remove(o.IP, o)
	s.addresses.remove(o.Description, o)
	for _, used := range o.Uses {
		s.users.remove(used, o)
	}
}

// Get returns the object named by ref, or nil.
func (s *State) Get(ref Ref) *Object { return s.objects[ref] }

// All yields every object, in no particular order.
func (s *State) All() iter.Seq[*Object] { return maps.Values(s.objects) }

// OfKind yields every object of kind, in no particular order.
func (s *State) OfKind(kind Kind) iter.Seq[*Object] { return maps.Keys(s.byKind[kind]) }

// Users yields the objects that refer to ref, in no particular order.
func (s *State) Users(ref Ref) iter.Seq[*Object] { return maps.Keys(s.users[ref]) }

// Used reports whether any object refers to ref.
func (s *State) Used(ref Ref) bool { return len(s.users[ref]) > 0 }

// NamedAfter returns, sorted, the objects of kind that are called name, or name followed by a dash.
func (s *State) NamedAfter(kind Kind, name string) []*Object {
	return sorted(s.byPrefix[prefixOf(Collection{Kind: kind}.Ref(name))], func(o *Object) bool {
		return o.Name == name || strings.HasPrefix(o.Name, name+"-")
	})
}

// WithIP returns, sorted, the addresses or the forwarding rules that have ip.
func (s *State) WithIP(kind Kind, ip netip.Addr) []*Object {
	return sorted(s.byIP[ip], func(o *Object) bool { return o.Kind == kind })
}

// AddressesDescribed returns, sorted, the addresses that have exactly this description.
func (s *State) AddressesDescribed(description string) []*Object {
	return sorted(s.addresses[description], func(*Object) bool { return true })
}

// DrainsConnections reports whether any backend service of group is known to have a draining timeout.
func (s *State) DrainsConnections(group Ref) bool {
	for user := range s.Users(group) {
		if b := user.BackendService; b != nil && b.ConnectionDraining != nil && b.ConnectionDraining.DrainingTimeoutSec > 0 {
			return true
		}
	}
	return false
}

func sorted(objects sets.Set[*Object], keep func(*Object) bool) []*Object {
	var kept []*Object
	for o := range objects {
		if keep(o) {
			kept = append(kept, o)
		}
	}
	slices.SortFunc(kept, func(a, b *Object) int { return a.Compare(b.Ref) })
	return kept
}
