"""NVIDIA apex, up to the removal of its DDP in May 2025."""

from ddpfix.libraries.schema import Library, Role, Wrapper, words

DDP = Wrapper(
    "DistributedDataParallel",
    words("""
        active_i_buckets active_params allreduce_always_fp32 allreduce_bucket allreduce_buffers
        allreduce_communicators allreduce_different_streams allreduce_fallback allreduce_maybe_retain
        allreduce_trigger_params backend_enum_holder bucket_events bucket_pgs bucket_sizes bucket_streams buckets
        buckets_ready_size callback_queued comm_ready_buckets create_hooks custom_allreduce_triggers delay_allreduce
        disable_allreduce enable_allreduce grad_accs gradient_average gradient_predivide_factor grads main_stream
        message_size multi_tensor_scale needs_refresh next_bucket num_allreduce_streams num_buckets
        param_id_to_active_i param_id_to_bucket param_type_to_tmp_i prof ready_buckets_not_reduced
        retain_allreduce_buffers sync_bucket_structure tmp_buckets tmp_numels warn_on_half world_size _backend
        _disable_allreduce _overflow_buf
    """),
    syncs_gradients=True,
)

LIBRARY = Library(
    {
        "apex:DistributedDataParallel": DDP,
        "apex:convert_syncbn_model": Role.SAME_MODEL,
        "apex.amp:initialize": Role.SAME_PAIR,
    }
)
