package onnx

import "neso/internal/runtimes"

var cpuRelease = runtimes.Release{
	Name: Name,
	// Later wheels carry telemetry, so look before raising this.
	Version: "1.24.2",
	Library: "onnxruntime/capi/libonnxruntime.so.1.24.2",
	Extras: []string{
		"onnxruntime/capi/libonnxruntime_providers_shared.so",
		"onnxruntime/LICENSE",
		"onnxruntime/ThirdPartyNotices.txt",
	},
	Wheels: map[string]runtimes.Wheel{
		"linux/amd64": {
			Python: "3.11", ABI: "cp311", Platform: "manylinux_2_28_x86_64",
			SHA256: "93fe190ee555ae8e9c1214bcfcf13af85cd06dd835e8d835ce5a8d01056844fe",
			Size:   17107440, LibrarySize: 22069152,
		},
		"linux/arm64": {
			Python: "3.11", ABI: "cp311", Platform: "manylinux_2_28_aarch64",
			SHA256: "670d7e671af2dbd17638472f9b9ff98041889efd7150718406b9ea989312d064",
			Size:   15027128, LibrarySize: 18559840,
		},
	},
}

var gpuRelease = runtimes.Release{
	Name:    Name + "-gpu",
	Version: "1.24.4",
	Library: "onnxruntime/capi/libonnxruntime.so.1.24.4",
	Extras: []string{
		"onnxruntime/capi/libonnxruntime_providers_shared.so",
		"onnxruntime/capi/libonnxruntime_providers_cuda.so",
		"onnxruntime/capi/libonnxruntime_providers_tensorrt.so",
		"onnxruntime/LICENSE",
		"onnxruntime/ThirdPartyNotices.txt",
	},
	Wheels: map[string]runtimes.Wheel{"linux/amd64": {
		Python: "3.11", ABI: "cp311", Platform: "manylinux_2_28_x86_64",
		SHA256: "c2a698659271c28220b3f56fe9b63f70eae3b3c36afa544201bf750b929a36dc", Size: 252761835,
	}},
	// CUDA 12.8, which that wheel was built with. cuDNN and cuFFT open the last two as they run.
	Companions: []runtimes.Companion{
		nvidia("cuda-runtime", "12.8.90", "manylinux2014", "adade8dcbd0edf427b7204d480d6066d33902cab2a4707dcfc48a2d0fd44ab90", 954765),
		nvidia("cublas", "12.8.4.1", "manylinux_2_27", "8ac4e771d5a348c551b2a426eda6193c19aa630236b418086020df5ba9667142", 594346921),
		nvidia("cudnn", "9.10.2.21", "manylinux_2_27", "949452be657fa16687d0930933f032835951ef0892b37d2d53824d1a84dc97a8", 706758467),
		nvidia("cufft", "11.3.3.83", "manylinux2014", "4d2dd21ec0b88cf61b62e6b43564355e5222e4a3fb394cac0db101f2dd0d4f74", 193118695),
		nvidia("curand", "10.3.9.90", "manylinux_2_27", "b32331d4f4df5d6eefa0554c565b626c7216f87a06a4f56fab27c3b68a830ec9", 63619976),
		nvidia("cuda-nvrtc", "12.8.93", "manylinux2010", "a7756528852ef889772a84c6cd89d41dfa74667e24cca16bb31f8f061e3e9994", 88040029),
		nvidia("nvjitlink", "12.8.93", "manylinux2010", "81ff63371a7ebd6e6451970684f916be2eab07321b73c9d244dc2b4da7f73b88", 39254836),
	},
}

func nvidia(name, version, platform, sha256 string, size int64) runtimes.Companion {
	return runtimes.Companion{Project: "nvidia-" + name + "-cu12", Version: version, Wheel: runtimes.Wheel{Python: "3.11", ABI: "none", Platform: platform + "_x86_64", SHA256: sha256, Size: size}}
}
