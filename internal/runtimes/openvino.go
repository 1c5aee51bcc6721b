package runtimes

// OpenVINO names the library that runs IR models.
const OpenVINO = "openvino"

// openVINORelease leaves out the plugins for other devices, the readers of other
// formats, and the Python tools, which have telemetry.
var openVINORelease = release{
	name:    OpenVINO,
	version: "2026.5.1",
	library: "openvino/libs/libopenvino_c.so.2651",
	extras: []string{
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
	wheels: map[string]wheel{
		"linux/amd64": {
			python: "3.11", abi: "cp311", platform: "manylinux_2_28_x86_64",
			sha256: "edbdf0c106b3bd6c303efb890994cb3c9e5d603c0b694aa4b5e18f7205ac99e6",
			size:   60598053, librarySize: 377545,
			bundled: []string{"openvino/libs/libopenvino_intel_cpu_plugin.so"},
		},
		"linux/arm64": {
			python: "3.11", abi: "cp311", platform: "manylinux_2_35_aarch64",
			sha256: "089ae7a6e2a0b934056e2ac89f447b667e07a328e9ba72a7671425794bbc9b4e",
			size:   31506430, librarySize: 356849,
			bundled: []string{"openvino/libs/libopenvino_arm_cpu_plugin.so"},
		},
	},
}
