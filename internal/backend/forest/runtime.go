package forest

import "neso/internal/runtimes"

// release is Treelite, which reads the models' files. Only a conversion needs it.
var release = runtimes.Release{
	Name: "treelite",
	// Raise convert.Version too if a new release reads any file differently.
	Version: "4.8.1",
	Library: "treelite/lib/libtreelite.so",
	Wheels: map[string]runtimes.Wheel{
		"linux/amd64": {
			Python: "3.11", ABI: "none", Platform: "manylinux_2_28_x86_64",
			SHA256: "fc63ee75e5b262a8b68cb141af169daf702f6da96fc0c661795c49ac75a04607",
			Size:   924776, LibrarySize: 2682321,
			Bundled: []string{"treelite.libs/libgomp-e985bcbb.so.1.0.0"},
		},
		"linux/arm64": {
			Python: "3.11", ABI: "none", Platform: "manylinux_2_28_aarch64",
			SHA256: "f18eb03f942f414f7a2eca9d8ee1700dbba855dd5448eae73a330336b41606d3",
			Size:   878091, LibrarySize: 2592217,
			Bundled: []string{"treelite.libs/libgomp-a49a47f9.so.1.0.0"},
		},
	},
}
