package l4

import (
	"net/netip"

	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// resolveReservation reserves a new address at once, and an adopted one only when its rules are about to change,
// or when the Service offers it to others.
func (r *resolver) resolveReservation(p Placement, f *Frontend, isRequested bool) {
	offered := len(r.spec.SharesWith) > 0 && p.Scheme == spec.External
	switch reservation := r.reservationOf(f.IP); {
	case reservation != nil:
		f.Address = reservation.Ref
	case f.Ephemeral || !r.cluster.canReserve(p.Scheme):
	case !f.Live || len(f.Retired) > 0 || f.addsRule():
		f.Address = r.freeAddress(f.Family)
	case !offered && (isRequested || !naming.DescriptionOf(r.State.Get(f.Rules[0].Ref)).ByGCELB()):
	case r.reservationRejected(f, diag.QuotaExceeded):
		r.Report(diag.Warningf(diag.UnreservedAddress,
			"Address %s is ephemeral, because the project has no quota left to reserve it.", f.IP).
			WithFix("Raise the quota on static addresses."))
	default: // It is offered, someone has deleted the reservation, or there was no quota for it.
		f.Address, f.AddressOptional = r.freeAddress(f.Family), true
	}
}

// freeAddress returns the first name that is free. An address that is being given up keeps its name until the
// new one serves, so that undoing an edit which cannot succeed brings the old one back.
func (r *resolver) freeAddress(family spec.Family) resource.Ref {
	for nth := 1; ; nth++ {
		if ref := r.cluster.ref(resource.Address, r.name.Numbered(family, nth)); r.State.Get(ref) == nil {
			return ref
		}
	}
}

// reservationRejected reports whether the cloud has refused, with one of codes, to reserve the address of f.
func (r *resolver) reservationRejected(f *Frontend, codes ...diag.Code) bool {
	return r.Rejected.Any(func(w resource.Write) bool {
		if w.Verb != resource.Create || w.Ref != r.freeAddress(f.Family) {
			return false
		}
		ip, _ := netip.ParseAddr(w.Body.Address.Address) // It is empty, like f.IP, if any address will do.
		return ip == f.IP
	}, codes...)
}
