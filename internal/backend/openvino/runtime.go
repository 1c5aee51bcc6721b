package openvino

import "neso/internal/runtimes"

// release leaves out the plugins for other devices, the readers of other
// formats, and the Python tools, which have telemetry.
var release = runtimes.Release{
	Name:    Name,
	Version: "2026.5.1",
	Library: "openvino/libs/libopenvino_c.so.2651",
	Extras: []string{
		"openvino/libs/libopenvino.so.2651",
		"openvino/libs/libopenvino_ir_frontend.so.2651",
		"openvino/libs/libopenvino_onnx_frontend.so.2651",
		"openvino/libs/libtbb.so.12",
		"openvino/libs/libtbbmalloc.so.2",
		"openvino/libs/libtbbbind_2_5.so.3",
		"openvino/libs/libhwloc.so.15",
		"openvino-2026.5.1.dist-info/licenses/LICENSE",
		"openvino-2026.5.1.dist-info/licenses/licensing/onednn_third-party-programs.txt",
		"openvino-2026.5.1.dist-info/licenses/licensing/onetbb_third-party-programs.txt",
		"openvino-2026.5.1.dist-info/licenses/licensing/runtime-third-party-programs.txt",
	},
	Wheels: map[string]runtimes.Wheel{
		"linux/amd64": {
			Python: "3.11", ABI: "cp311", Platform: "manylinux_2_28_x86_64",
			SHA256: "edbdf0c106b3bd6c303efb890994cb3c9e5d603c0b694aa4b5e18f7205ac99e6",
			Size:   60598053, LibrarySize: 377545,
			Bundled: []string{"openvino/libs/libopenvino_intel_cpu_plugin.so"},
		},
		"linux/arm64": {
			Python: "3.11", ABI: "cp311", Platform: "manylinux_2_35_aarch64",
			SHA256: "089ae7a6e2a0b934056e2ac89f447b667e07a328e9ba72a7671425794bbc9b4e",
			Size:   31506430, LibrarySize: 356849,
			Bundled: []string{"openvino/libs/libopenvino_arm_cpu_plugin.so"},
		},
	},
}
