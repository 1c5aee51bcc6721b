package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"neso/internal/snapshot"
)

// A setter checks one value of a flag and stores it.
type setter func(value string) error

// inert says why a value has no effect. The server warns, and goes on.
type inert string

func (e inert) Error() string { return string(e) }

// A refusal says why going on without a value's effect would be unsafe or wrong,
// and what to do.
type refusal string

func (e refusal) Error() string { return string(e) }

func parseBool(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "on", "1":
		return true, nil
	case "false", "off", "0":
		return false, nil
	default:
		return false, errors.New("expected true, on, 1, false, off or 0")
	}
}

func parseInt(value string, least, most int) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("expected a whole number from %d to %d", least, most)
	}
	return n, nil
}

func boolean(to *bool) setter {
	return func(value string) (err error) {
		*to, err = parseBool(value)
		return err
	}
}

// negated stores the opposite of a boolean.
func negated(to *bool) setter {
	return func(value string) error {
		on, err := parseBool(value)
		*to = !on
		return err
	}
}

func integer(to *int, least, most int) setter {
	return func(value string) (err error) {
		*to, err = parseInt(value, least, most)
		return err
	}
}

func capability(to *float64) setter {
	return func(value string) (err error) {
		if *to, err = strconv.ParseFloat(value, 64); err != nil || !(*to >= 0 && *to < 100) {
			return errors.New("expected a compute capability such as 7.5")
		}
		return nil
	}
}

func port(to *int) setter { return integer(to, 0, math.MaxUint16) }

func size(to *int64) setter {
	return func(value string) (err error) {
		*to, err = snapshot.ParseSize(value)
		return err
	}
}

// duration reads a whole number of units.
func duration(to *time.Duration, unit time.Duration) setter {
	return func(value string) error {
		n, err := parseInt(value, 0, math.MaxInt32)
		*to = time.Duration(n) * unit
		return err
	}
}

func text(to *string) setter {
	return func(value string) error {
		*to = value
		return nil
	}
}

// host refuses an empty value, which the system would take for every address.
func host(to *string) setter {
	return func(value string) error {
		if value == "" {
			return errors.New("expected an address such as 127.0.0.1, or 0.0.0.0 for all")
		}
		*to = strings.Trim(value, "[]")
		return nil
	}
}

func paths(to *[]string) setter {
	return func(value string) error {
		if value == "" {
			return errors.New("expected a path")
		}
		*to = append(*to, value)
		return nil
	}
}

func commaList(to *[]string) setter {
	return func(value string) error {
		*to = append(*to, strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })...)
		return nil
	}
}

func oneOf[T ~string](to *T, choices ...string) setter {
	return func(value string) error {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, value) })
		if i < 0 {
			return fmt.Errorf("expected one of %s", strings.Join(choices, ", "))
		}
		*to = T(choices[i])
		return nil
	}
}

// lenient only warns of a value that set cannot use. It is for the flags that have always
// started with any value, and on which no protection depends.
func lenient(set setter) setter {
	return func(value string) error {
		if err := set(value); err != nil {
			return inert(err.Error())
		}
		return nil
	}
}

// always gives any value the same verdict.
func always(verdict error) setter {
	return func(string) error { return verdict }
}

// ifTrue accepts false, which asks for what Neso does anyway.
func ifTrue(verdict error) setter {
	return func(value string) error {
		if on, err := parseBool(value); !on {
			return err
		}
		return verdict
	}
}

// unless accepts the values that ask for what Neso does anyway.
func unless(verdict error, harmless ...string) setter {
	return func(value string) error {
		if slices.Contains(harmless, strings.ToLower(value)) {
			return nil
		}
		return verdict
	}
}
