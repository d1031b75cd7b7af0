"""PyTorch, 1.12 to 2.13."""

from ddpfix.libraries.schema import Library, Role, Wrapper, each, words

MODULE_NAMES = words("""
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule
    share_memory state_dict to to_empty train training type xpu zero_grad
    _apply _backward_hooks _backward_pre_hooks _buffers _call_impl _forward_hooks _forward_pre_hooks _get_name
    _load_from_state_dict _load_state_dict_post_hooks _load_state_dict_pre_hooks _modules _named_members
    _non_persistent_buffers_set _parameters _register_load_state_dict_pre_hook _register_state_dict_hook
    _save_to_state_dict _state_dict_hooks _state_dict_pre_hooks _version
""")
RETURNS_SELF = words("bfloat16 cpu cuda double eval float half requires_grad_ share_memory to to_empty train xpu")

WORLD_GROUP = ("distributed.group.WORLD", "distributed.GroupMember.WORLD")
"""The ends of the names of the default group, which is None until that is started."""

DP = Wrapper(
    "DataParallel",
    words("device_ids dim gather output_device parallel_apply replicate scatter src_device_obj"),
    replicates=True,
)
DDP = Wrapper(
    "DistributedDataParallel",
    words("""
        batched_grad_copy broadcast_bucket_size broadcast_buffers bucket_bytes_cap bucket_bytes_cap_default
        bucket_bytes_cap_list buffer_hook device device_ids device_mesh device_type dim find_unused_parameters
        forward_sync_buffers gather gradient_as_bucket_view is_multi_device_module join join_device join_hook
        join_process_group logger mixed_precision modules_buffers named_module_buffers no_sync num_iterations
        output_device parameters_to_ignore process_group reducer register_comm_hook require_backward_grad_sync
        require_forward_param_sync scatter skip_all_reduce_unused_params static_graph to_kwargs
        use_side_stream_for_tensor_copies will_sync_module_buffers
        _get_ddp_logging_data _has_rebuilt_buckets _module_copies _register_builtin_comm_hook _register_fused_optim
        _run_ddp_forward _set_ddp_runtime_logging_sample_rate _set_params_and_buffers_to_ignore_for_model
        _set_static_graph _sync_buffers _sync_module_buffers _sync_params _sync_params_and_buffers
    """),
    syncs_gradients=True,
)
COMPILED = Wrapper("OptimizedModule", inner="_orig_mod", is_transparent=True)

# What gives a model buffers, which DDP broadcasts in its forward.
BUFFERED_LAYERS = words("""
    BatchNorm1d BatchNorm2d BatchNorm3d FrozenBatchNorm2d LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d SyncBatchNorm
    register_buffer spectral_norm
""")
BUFFERED_ON_REQUEST = words("InstanceNorm1d InstanceNorm2d InstanceNorm3d")
BUFFERED_MODELS = (
    "torch.nn.Buffer",
    *(
        f"torchvision.models.{family}"
        for family in ("densenet", "efficientnet", "mobilenet", "regnet", "resne", "wide")
    ),
)

LIBRARY = Library(
    {
        "torch:DataParallel": DP,
        "torch:DistributedDataParallel": DDP,
        "torch:compile": COMPILED,
        "torch:OptimizedModule": COMPILED,
        **each("torch", "FullyShardedDataParallel AveragedModel", Role.OPAQUE_WRAPPER),
        "torch:convert_sync_batchnorm": Role.SAME_MODEL,
        **each("torch", "no_grad inference_mode", Role.NO_GRAD),
        "torch:enable_grad": Role.ENABLE_GRAD,
        "torch:set_grad_enabled": Role.SET_GRAD,
        "torch.save:": Role.SAVE,
        "torch.load:": Role.LOAD,
        "torch:device_count": Role.GPU_COUNT,
        **each("torch.cuda", "is_available", Role.IS_AVAILABLE),
        **each("torch.distributed", "is_available", Role.IS_AVAILABLE),
        **each("torch.distributed", "_initialized is_initialized is_torchelastic_launched", Role.IS_DISTRIBUTED),
        **each("torch.distributed", "init_process_group init_device_mesh", Role.START_GROUP),
        "torch.distributed:get_rank": Role.GROUP_RANK,
        "torch.distributed:get_world_size": Role.GROUP_SIZE,
        **each("torch.distributed", "destroy_process_group get_backend new_group", Role.NEEDS_GROUP),
        **each(
            "torch.distributed",
            """all_gather all_gather_into_tensor all_gather_object all_reduce all_to_all all_to_all_single barrier
            broadcast broadcast_object_list gather gather_object monitored_barrier reduce reduce_scatter
            reduce_scatter_tensor scatter scatter_object_list""",
            Role.COLLECTIVE,
        ),
        **each("torch.distributed.checkpoint", "async_save load save", Role.OPTIONAL_COLLECTIVE),
        **each("torch.multiprocessing", "spawn start_processes", Role.SPAWN),
        "torch.multiprocessing:Process": Role.PROCESS,
        **each("torch.multiprocessing", "get_context set_start_method", Role.START_METHOD),
        "torch.utils.data:DataLoader": Role.LOADER,
        "torch.utils.data:DistributedSampler": Role.DISTRIBUTED_SAMPLER,
        "torch.utils.data:BatchSampler": Role.BATCH_SAMPLER,
        **each(
            "torch.utils.data",
            "RandomSampler SequentialSampler SubsetRandomSampler WeightedRandomSampler",
            Role.PLAIN_SAMPLER,
        ),
    },
    properties=frozenset({"torch.distributed:_initialized"}),
)
