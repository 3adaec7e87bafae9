package hns

// The reasons of this backend's events.
const (
	reasonUnsupported    = "UnsupportedOnThisHost"
	reasonNoEndpoint     = "HNSEndpointMissing"
	reasonProbe          = "ProbeNotForwarded"
	reasonConflict       = "HNSPortInUse"
	reasonWrite          = "HNSWriteFailed"
	reasonVIPOnInterface = "VIPOnInterface"
	reasonStateFile      = "HNSStateFileUnusable"
)
