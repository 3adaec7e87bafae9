package resource

import (
	"reflect"
	"slices"

	computev1 "google.golang.org/api/compute/v1"
)

// Backend services and health checks are sent whole, as gcloud and the other controllers send them. What the write
// does not change is taken from Write.Current.

// Overwrites reports whether the write would undo, unnoticed, what has changed since Current was read.
// A backend service has a fingerprint against that, and a health check has none.
func (w Write) Overwrites() bool {
	return w.Current.HealthCheck != nil || w.Current.HTTPHealthCheck != nil
}

// wholeBody returns Body, completed from Current without the fields that only the server sets.
func (w Write) wholeBody() Body {
	switch current := w.Current; {
	case current.BackendService != nil:
		return Body{BackendService: wholeBackendService(w.Body.BackendService, current.BackendService)}
	case current.HealthCheck != nil:
		return Body{HealthCheck: completed(w.Body.HealthCheck, current.HealthCheck)}
	case current.HTTPHealthCheck != nil:
		return Body{HTTPHealthCheck: completed(w.Body.HTTPHealthCheck, current.HTTPHealthCheck)}
	}
	return w.Body
}

func wholeBackendService(changes, current *computev1.BackendService) *computev1.BackendService {
	service := completed(changes, current)
	// The API says to omit these for a passthrough load balancer, and a patch leaves them as they are.
	service.Port, service.PortName = 0, ""
	switch {
	case service.LogConfig == nil:
	case !service.LogConfig.Enable: // Its other fields may then not be given.
		service.LogConfig = &computev1.BackendServiceLogConfig{ForceSendFields: []string{"Enable"}}
	case len(changes.NullFields) > 0: // In an update, a rate of zero that is left out becomes the default of one.
		config := *service.LogConfig
		config.ForceSendFields = []string{"SampleRate"}
		service.LogConfig = &config
	}
	return service
}

// clearsField reports whether a backend service needs an update. A patch is preferred, since it also keeps the
// fields that this version of the client does not know, but no other client is known to clear one with a null.
func (w Write) clearsField() bool {
	return w.Body.BackendService != nil && len(w.Body.BackendService.NullFields) > 0
}

var outputFields = []string{
	"CreationTimestamp", "EdgeSecurityPolicy", "Id", "Kind", "Region", "SecurityPolicy", "SelfLink", "UsedBy", "ServerResponse",
}

// completed returns a copy of changes, with what current has wherever that is silent. Its NullFields are left out.
func completed[T any](changes, current *T) *T {
	whole := complete(reflect.ValueOf(changes), reflect.ValueOf(current))
	for _, name := range append(slices.Clip(outputFields), "NullFields") {
		if field := whole.Elem().FieldByName(name); field.IsValid() {
			field.SetZero()
		}
	}
	result, _ := reflect.TypeAssert[*T](whole)
	return result
}

// complete works on pointers to structs of the generated client.
func complete(changes, current reflect.Value) reflect.Value {
	whole := reflect.New(changes.Type().Elem())
	whole.Elem().Set(changes.Elem())
	forced, _ := reflect.TypeAssert[[]string](changes.Elem().FieldByName("ForceSendFields"))
	cleared, _ := reflect.TypeAssert[[]string](changes.Elem().FieldByName("NullFields"))
	for field, value := range whole.Elem().Fields() {
		switch had := current.Elem().FieldByIndex(field.Index); {
		case had.IsZero(), slices.Contains(forced, field.Name), slices.Contains(cleared, field.Name):
		case value.IsZero():
			value.Set(had)
		case value.Kind() == reflect.Pointer && value.Elem().Kind() == reflect.Struct:
			value.Set(complete(value, had))
		}
	}
	return whole
}
