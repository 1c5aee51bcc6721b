package runtimes

// Treelite names the library that imports forests.
const Treelite = "treelite"

var treeliteRelease = release{
	name: Treelite,
	// Raise forest/convert.Version too if a new release reads any file differently.
	version: "4.8.1",
	library: "treelite/lib/libtreelite.so",
	wheels: map[string]wheel{
		"linux/amd64": {
			python: "3.11", abi: "none", platform: "manylinux_2_28_x86_64",
			sha256: "fc63ee75e5b262a8b68cb141af169daf702f6da96fc0c661795c49ac75a04607",
			size:   924776, librarySize: 2682321,
			bundled: []string{"treelite.libs/libgomp-e985bcbb.so.1.0.0"},
		},
		"linux/arm64": {
			python: "3.11", abi: "none", platform: "manylinux_2_28_aarch64",
			sha256: "f18eb03f942f414f7a2eca9d8ee1700dbba855dd5448eae73a330336b41606d3",
			size:   878091, librarySize: 2592217,
			bundled: []string{"treelite.libs/libgomp-a49a47f9.so.1.0.0"},
		},
	},
}
