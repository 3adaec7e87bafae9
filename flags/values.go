package flags

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

func atLeast[T int | time.Duration](flag string, value, least T) error {
	if value < least {
		return fmt.Errorf("%s is %v; it must be at least %v", flag, value, least)
	}
	return nil
}

// choice is a flag that takes one of a few words, in any case.
type choice[T ~string] struct {
	value *T
	words []string
}

func choiceOf[T ~string](value *T, choices ...T) pflag.Value {
	c := choice[T]{value: value}
	for _, word := range choices {
		c.words = append(c.words, string(word))
	}
	return c
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return strings.Join(c.words, "|") }

func (c choice[T]) Set(text string) error {
	word := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("it must be %s", strings.Join(c.words, " or "))
	}
	*c.value = T(word)
	return nil
}
