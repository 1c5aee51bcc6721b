package llama

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// The enumerators that we pass or look for. Each is named as in the headers.
const (
	GGML_LOG_LEVEL_DEBUG = 1
	GGML_LOG_LEVEL_ERROR = 4

	GGML_TYPE_F32  = 0
	GGML_TYPE_F16  = 1
	GGML_TYPE_Q4_0 = 2
	GGML_TYPE_Q8_0 = 8
	GGML_TYPE_BF16 = 30

	LLAMA_FTYPE_MOSTLY_Q4_0   = 2
	LLAMA_FTYPE_MOSTLY_Q4_1   = 3
	LLAMA_FTYPE_MOSTLY_Q8_0   = 7
	LLAMA_FTYPE_MOSTLY_Q5_0   = 8
	LLAMA_FTYPE_MOSTLY_Q5_1   = 9
	LLAMA_FTYPE_MOSTLY_Q2_K   = 10
	LLAMA_FTYPE_MOSTLY_Q3_K_S = 11
	LLAMA_FTYPE_MOSTLY_Q3_K_M = 12
	LLAMA_FTYPE_MOSTLY_Q3_K_L = 13
	LLAMA_FTYPE_MOSTLY_Q4_K_S = 14
	LLAMA_FTYPE_MOSTLY_Q4_K_M = 15
	LLAMA_FTYPE_MOSTLY_Q5_K_S = 16
	LLAMA_FTYPE_MOSTLY_Q5_K_M = 17
	LLAMA_FTYPE_MOSTLY_Q6_K   = 18
	LLAMA_FTYPE_MOSTLY_IQ4_NL = 25
	LLAMA_FTYPE_MOSTLY_IQ4_XS = 30

	LLAMA_LOAD_MODE_MMAP      = 1
	LLAMA_PROCESS_TYPE_DECODE = 1

	LLAMA_SPLIT_MODE_LAYER  = 1
	LLAMA_SPLIT_MODE_TENSOR = 3

	LLAMA_POOLING_TYPE_NONE = 0
	LLAMA_POOLING_TYPE_MEAN = 1
	LLAMA_POOLING_TYPE_CLS  = 2
	LLAMA_POOLING_TYPE_LAST = 3
	LLAMA_POOLING_TYPE_RANK = 4

	LLAMA_VOCAB_TYPE_NONE = 0
	LLAMA_VOCAB_TYPE_SPM  = 1
	LLAMA_VOCAB_TYPE_BPE  = 2

	LLAMA_TOKEN_ATTR_UNKNOWN = 1
	LLAMA_TOKEN_ATTR_CONTROL = 8
)

// The structs' fields are named as in the headers too, for the test that compares them.
//
//nolint:unused // C reads the fields that we do not
type (
	modelParams struct {
		devices, tensor_buft_overrides                           uintptr
		n_gpu_layers, split_mode, load_mode, lazy_mode, main_gpu int32
		tensor_split, progress_callback                          uintptr
		progress_callback_user_data, kv_overrides                uintptr
		vocab_only, check_tensors, use_extra_bufts               bool
		no_host, no_alloc, load_mtp                              bool
	}
	contextParams struct {
		n_ctx, n_batch, n_ubatch, n_seq_max, n_rs_seq    uint32
		n_outputs_max, n_outputs_max_per_seq             uint32
		n_threads, n_threads_batch                       int32
		ctx_type, rope_scaling_type, pooling_type        int32
		attention_type, flash_attn_type                  int32
		rope_freq_base, rope_freq_scale, yarn_ext_factor float32
		yarn_attn_factor, yarn_beta_fast, yarn_beta_slow float32
		yarn_orig_ctx                                    uint32
		cb_eval, cb_eval_user_data                       uintptr
		type_k, type_v                                   int32
		moe_cache_size                                   uint64
		moe_cache_cpu_share                              float32
		abort_callback, abort_callback_data              uintptr
		embeddings, offload_kqv, no_perf, op_offload     bool
		swa_full, kv_unified                             bool
		samplers, n_samplers, ctx_other                  uintptr
	}
	quantizeParams struct {
		nthread, ftype, output_tensor_type, token_embedding_type int32
		allow_requantize, quantize_output_tensor, only_copy      bool
		pure, keep_split, dry_run                                bool
		imatrix, kv_overrides, tt_overrides, prune_layers        uintptr
		max_buf_size                                             uint64
	}
	feature struct{ name, value uintptr }
)

// A handle points to an object that the library owns.
type handle = uintptr

// A function is the address of one whose arguments and result are all integers or pointers.
type function uintptr

// call returns the whole register, of which a narrower result fills only the low bits.
// As with a system call, a Go pointer must be converted within the argument list.
//
//go:uintptrescapes
func (f function) call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return result
}

// number and truth are call for results of int32 and bool, and for arguments that are not Go pointers.
func (f function) number(args ...uintptr) int { return int(int32(f.call(args...))) }
func (f function) truth(args ...uintptr) bool { return uint8(f.call(args...)) != 0 }

// api has the functions that we call, each tagged with its symbol.
type api struct {
	version      function `c:"llama_version"`
	backendInit  function `c:"llama_backend_init"`
	logSet       function `c:"llama_log_set"`
	quantize     function `c:"llama_model_quantize"`
	backendCount function `c:"ggml_backend_reg_count"`
	loadBackends function `c:"ggml_backend_load_all_from_path"`
	backendNamed function `c:"ggml_backend_reg_by_name"`
	deviceNamed  function `c:"ggml_backend_dev_by_name"`
	procAddress  function `c:"ggml_backend_reg_get_proc_address"`

	modelDefaults    func() roomy[modelParams]                  `c:"llama_model_default_params"`
	contextDefaults  func() roomy[contextParams]                `c:"llama_context_default_params"`
	quantizeDefaults func() roomy[quantizeParams]               `c:"llama_model_quantize_default_params"`
	loadModel        func(**byte, uintptr, modelParams) handle  `c:"llama_model_load_from_splits"`
	newContext       func(model handle, p contextParams) handle `c:"llama_init_from_model"`

	freeModel       function `c:"llama_model_free"`
	metadata        function `c:"llama_model_meta_val_str"`
	modelSize       function `c:"llama_model_size"`
	parameters      function `c:"llama_model_n_params"`
	trainedLength   function `c:"llama_model_n_ctx_train"`
	embeddingLength function `c:"llama_model_n_embd_out"`
	window          function `c:"llama_model_n_swa"`
	hasEncoder      function `c:"llama_model_has_encoder"`
	hasDecoder      function `c:"llama_model_has_decoder"`
	isRecurrent     function `c:"llama_model_is_recurrent"`
	isHybrid        function `c:"llama_model_is_hybrid"`
	isDiffusion     function `c:"llama_model_is_diffusion"`

	vocabulary     function `c:"llama_model_get_vocab"`
	vocabularyType function `c:"llama_vocab_type"`
	vocabularySize function `c:"llama_vocab_n_tokens"`
	tokenText      function `c:"llama_vocab_get_text"`
	tokenAttribute function `c:"llama_vocab_get_attr"`
	endsGeneration function `c:"llama_vocab_is_eog"`
	addsBOS        function `c:"llama_vocab_get_add_bos"`
	tokenize       function `c:"llama_tokenize"`
	piece          function `c:"llama_token_to_piece"`
	detokenize     function `c:"llama_detokenize"`

	freeContext function `c:"llama_free"`
	setThreads  function `c:"llama_set_n_threads"`
	process     function `c:"llama_process"`
	synchronize function `c:"llama_synchronize"`
	logits      function `c:"llama_get_logits_ith"`
	pooled      function `c:"llama_get_embeddings_seq"`
	stateSize   function `c:"llama_state_get_size"`
	getState    function `c:"llama_state_get_data"`
	setState    function `c:"llama_state_set_data"`

	newBatch    function `c:"llama_batch_ext_init"`
	freeBatch   function `c:"llama_batch_ext_free"`
	clearBatch  function `c:"llama_batch_ext_clear"`
	addToken    function `c:"llama_batch_ext_add_token"`
	setPosition function `c:"llama_batch_ext_set_pos"`
	setOutput   function `c:"llama_batch_ext_set_output_logits"`

	memory        function `c:"llama_get_memory"`
	remove        function `c:"llama_memory_seq_rm"`
	share         function `c:"llama_memory_seq_cp"`
	firstPosition function `c:"llama_memory_seq_pos_min"`
	lastPosition  function `c:"llama_memory_seq_pos_max"`

	// strlen stands in as an abort callback: see Interrupt.
	strlen function `c:"strlen"`
}

// roomy receives a struct from a library that may have a larger one than we know of.
type roomy[T any] struct {
	value T
	_     [64]uint64
}

// checkLayouts looks for known defaults along each struct. The version alone would not do,
// since llama.cpp moves fields between releases.
func (a *api) checkLayouts() error {
	m, c, q := a.modelDefaults().value, a.contextDefaults().value, a.quantizeDefaults().value
	for name, known := range map[string]bool{
		"llama_model_params": m == modelParams{n_gpu_layers: -1, split_mode: 1, load_mode: -1, lazy_mode: m.lazy_mode, use_extra_bufts: true},
		"llama_context_params": c.n_ubatch == 512 && c.n_seq_max == 1 && c.n_threads == 4 && c.n_threads_batch == 4 &&
			c.ctx_type == 0 && c.pooling_type == -1 && c.flash_attn_type == -1 && c.yarn_ext_factor == -1 &&
			c.type_k == GGML_TYPE_F16 && c.type_v == GGML_TYPE_F16 && c.abort_callback == 0 &&
			!c.embeddings && c.offload_kqv && c.no_perf && c.op_offload && c.swa_full && !c.kv_unified && c.ctx_other == 0,
		"llama_model_quantize_params": q.ftype == LLAMA_FTYPE_MOSTLY_Q8_0 && !q.allow_requantize && q.quantize_output_tensor && q.prune_layers == 0,
	} {
		if !known {
			return fmt.Errorf("its %s is not laid out as Neso expects", name)
		}
	}
	return nil
}

func cBool(b bool) uintptr {
	if b {
		return 1
	}
	return 0
}
