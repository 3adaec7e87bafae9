package netns

import "testing"

func TestSuggestedIDsAreNobodyElses(t *testing.T) {
	for text, want := range map[string]int{
		"":                                     100000,
		"ann:100000:65536\n":                   165536,
		"bob:300000:10\nann:100000:65536":      300010,
		"# a comment\n\nann:1000:1\nbob:x:y\n": 100000,
	} {
		if got := firstFreeID(text); got != want {
			t.Errorf("after %q the first free ID is %d, want %d", text, got, want)
		}
	}
}
