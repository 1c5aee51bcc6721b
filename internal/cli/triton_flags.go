package cli

// inertFlags tune or switch on something that Neso lacks. Requests get the same
// answers without it, or an error that says what is missing.
func inertFlags() []flag {
	const (
		gpu     = inert("pinned and GPU memory are taken as tensors need them")
		pools   = inert("threads and buffers are sized by the load; --threads bounds the models")
		plugins = inert("the checksum agent is built in, and no other is loaded")
	)
	return []flag{
		{name: "http-thread-count", arg: "N", set: always(pools)},
		{name: "sagemaker-thread-count", arg: "N", set: always(pools)},
		{name: "vertex-ai-thread-count", arg: "N", set: always(pools)},
		{name: "grpc-infer-thread-count", arg: "N", set: always(pools)},
		{name: "grpc-infer-allocation-pool-size", arg: "N", set: always(pools)},
		{name: "grpc-max-response-pool-size", arg: "N", set: always(pools)},
		{name: "buffer-manager-thread-count", arg: "N", set: always(pools)},

		{name: "grpc-http2-max-pings-without-data", arg: "N", set: unless(inert("the server's pings are not limited"), "0")},
		{name: "grpc-http2-max-ping-strikes", arg: "N", set: unless(inert("a client always gets two strikes"), "2")},

		{name: "repoagent-directory", arg: "DIR", set: always(plugins)},

		{name: "host-policy", arg: "NAME,KEY=VALUE", set: always(inert("instances are not bound to cores or NUMA nodes; use taskset or numactl"))},

		{name: "enable-peer-access", set: ifTrue(inert("the driver routes copies between GPUs"))},
		{name: "pinned-memory-pool-byte-size", arg: "N", set: unless(gpu, "0")},
		{name: "cuda-memory-pool-byte-size", arg: "DEVICE:N", set: always(gpu)},
		{name: "cuda-virtual-address-size", arg: "DEVICE:N", set: always(gpu)},
		{name: "model-load-gpu-limit", arg: "DEVICE:FRACTION", set: always(inert("a load is not refused for the GPU memory in use"))},
	}
}
