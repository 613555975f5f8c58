package backend

// Details says what a backend can do beyond its Info.
type Details struct {
	// Formats lists each platform and model file that the backend runs, the preferred one first.
	// A config that names neither gets the first format whose file is in its folder.
	Formats []Info
	// Merges is true if the backend's instances are Mergers, which batch_input and batch_output need.
	Merges bool
	// Runtime is what a config may give as its runtime, besides the name of Triton's library.
	Runtime string
}

// DetailsOf returns any backend's details, which come from its Details method if it has one.
// They hold at least one format.
func DetailsOf(b Backend) (details Details) {
	if detailer, ok := b.(interface{ Details() Details }); ok {
		details = detailer.Details()
	}
	if len(details.Formats) == 0 {
		details.Formats = []Info{b.Info()}
	}
	return details
}
