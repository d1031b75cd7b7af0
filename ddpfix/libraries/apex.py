"""NVIDIA apex, up to the removal of its DDP in May 2025."""

from ddpfix.libraries.schema import Library, Role, Wrapper, words

DDP = Wrapper(
    "DistributedDataParallel",
    words("""
        active_i_buckets allreduce_always_fp32 allreduce_bucket allreduce_buffers allreduce_different_streams
        allreduce_fallback allreduce_maybe_retain allreduce_trigger_params bucket_events bucket_pgs bucket_sizes
        bucket_streams buckets comm_ready_buckets create_hooks custom_allreduce_triggers delay_allreduce
        disable_allreduce enable_allreduce gradient_average gradient_predivide_factor main_stream message_size
        needs_refresh num_allreduce_streams num_buckets prof retain_allreduce_buffers sync_bucket_structure
        warn_on_half world_size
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
