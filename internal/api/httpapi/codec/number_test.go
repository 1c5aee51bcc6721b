package codec

import (
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"neso/internal/tensor"
)

func scanNumber(text string) (n number, ok bool) {
	s := scanner{text: []byte(text)}
	ok = s.number(&n) && s.pos == len(text)
	return n, ok
}

// checkNumber compares every reading of a valid number with the standard library's.
func checkNumber(t *testing.T, text string) {
	t.Helper()
	n, ok := scanNumber(text)
	if !ok {
		t.Fatalf("%s is not read as a number", text)
	}
	want, err := strconv.ParseFloat(text, 64)
	if got, ok := n.float64(); ok != (err == nil) || math.Float64bits(got) != math.Float64bits(want) {
		t.Fatalf("float64(%s) = %v, %v; want %v, %v", text, got, ok, want, err)
	}
	want, err = strconv.ParseFloat(text, 32)
	if got, ok := n.float32(); ok != (err == nil) || math.Float32bits(got) != math.Float32bits(float32(want)) {
		t.Fatalf("float32(%s) = %v, %v; want %v, %v", text, got, ok, want, err)
	}
	if got, ok := n.magnitude(); ok && got != 0 {
		if exact, _ := new(big.Rat).SetString(text); exact.Abs(exact).Cmp(new(big.Rat).SetUint64(got)) != 0 {
			t.Fatalf("magnitude(%s) = %d", text, got)
		}
	}
}

func TestNumbersAreRoundedCorrectly(t *testing.T) {
	for _, text := range []string{
		"0", "-0", "-0.0", "0e999999999999", "1e-999999999999", "1e400", "3.4028235e38", "3.4028236e38", "1e-45", "7.038531e-26",
		"9007199254740993", "18446744073709551615", "18446744073709551616", "0.000000000000000000000000000001", "1E+2", "16777217",
	} {
		checkNumber(t, text)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 30_000 {
		// Halfway between two float32 values is where a second rounding goes wrong.
		low := float32(random.NormFloat64() * math.Pow10(random.IntN(30)-15))
		halfway := (float64(low) + float64(math.Nextafter32(low, math.MaxFloat32))) / 2
		checkNumber(t, strconv.FormatFloat(halfway, 'e', 14+random.IntN(7), 64))
		checkNumber(t, strconv.FormatFloat(float64(low), 'f', random.IntN(22), 64))
	}
}

func TestMalformedNumbers(t *testing.T) {
	for _, text := range []string{"", "-", "+1", "01", "1.", ".5", "0.", "1e", "1e+", "0x10", "1_0", "nan", "-NaN", "Infinit"} {
		if _, ok := scanNumber(text); ok {
			t.Errorf("%q is read as a number", text)
		}
	}
}

func TestHalvesAreRoundedOnce(t *testing.T) {
	for text, want := range map[string]uint16{
		"1":                0x3c00,
		"1.00048828125":    0x3c00, // a true tie goes to even
		"1.00048828125001": 0x3c01, // a float32 cannot tell this from the tie
		"1.00146484374999": 0x3c01,
		"65519.999999":     0x7bff,
		"-1e-60":           0x8000,
		"-Infinity":        0xfc00,
	} {
		n, _ := scanNumber(text)
		if got, ok := n.half(tensor.ToFP16, tensor.FromFP16); !ok || got != want {
			t.Errorf("FP16(%s) = %#x, %v; want %#x", text, got, ok, want)
		}
	}
	n, _ := scanNumber("1.00390625000001")
	if got, ok := n.half(tensor.ToBF16, tensor.FromBF16); !ok || got != 0x3f81 {
		t.Errorf("BF16(%s) = %#x, %v; want 0x3f81", n.text, got, ok)
	}
}

func TestPrintedFloat32ReadsBackAsTheSameFloat64(t *testing.T) {
	check := func(f float32) {
		text := string(appendFloat32(nil, f))
		got, err := strconv.ParseFloat(text, 64)
		if _, ok := scanNumber(text); !ok || err != nil || math.Float64bits(got) != math.Float64bits(float64(f)) || !strings.ContainsAny(text, ".e") {
			t.Fatalf("%v is printed as %s", float64(f), text)
		}
	}
	for raw := uint32(0); raw < 0x7f800000; raw += 9973 {
		check(math.Float32frombits(raw))
		check(-math.Float32frombits(raw))
	}
	for power := -45; power <= 38; power++ {
		f := float32(math.Pow10(power))
		check(math.Nextafter32(f, 0))
		check(f)
		check(math.Nextafter32(f, math.MaxFloat32))
	}
	for f, want := range map[float32]string{0: "0.0", 1: "1.0", -2.5: "-2.5", 100: "100.0", 0.1: "0.10000000149011612", 0.015625: "0.015625"} {
		if got := string(appendFloat32(nil, f)); got != want {
			t.Errorf("%v is printed as %s, want %s", f, got, want)
		}
	}
}
