package units

import "testing"

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"16": 16 * 8192, "8kB": 8192, "8KB": 8192, "32mb": 32 << 20, " 1.5 GB ": 3 << 29, "2GiB": 2 << 30, "1m": 1 << 20, "7B": 7, "0": 0,
	} {
		if got, err := ParseSize(text, 8192); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "MB", "-1MB", "1XB", "inf", "NaN", "1,5GB", "9999999999TB", "1e400"} {
		if got, err := ParseSize(text, 1); err == nil {
			t.Errorf("ParseSize(%q) = %d, want an error", text, got)
		}
	}
}

func TestSpelling(t *testing.T) {
	for _, c := range [][2]string{
		{Size(0), "0 B"}, {Size(8192), "8 kB"}, {Size(1300 << 20), "1.27 GB"}, {Size(12_900), "12.6 kB"}, {Size(1 << 50), "1024 TB"},
		{Number(999), "999"}, {Number(-123456), "-123,456"}, {Count(1, "page"), "1 page"}, {Count(1048576, "page"), "1,048,576 pages"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
