package conf

// parameters lists the names that a file may set, under the first and last major
// version that has them. Hidden ones and old names that still work are included.
// A letter after a colon is a key of kinds.
var parameters = map[[2]int]string{
	{15, 15}: `
		extension_destdir force_parallel_mode promote_trigger_file vacuum_defer_cleanup_age:n`,
	{15, 16}: `
		db_user_namespace:b old_snapshot_threshold:t trace_recovery_messages`,
	{15, 17}: `
		log_connections:b`,
	{15, 18}: `
		escape_string_warning:b`,
	{15, 19}: `
		allow_in_place_tablespaces:b allow_system_table_mods:b application_name archive_cleanup_command archive_command archive_library archive_mode
		archive_timeout:t array_nulls:b authentication_timeout:t autovacuum:b autovacuum_analyze_scale_factor:n autovacuum_analyze_threshold:n
		autovacuum_freeze_max_age:n autovacuum_max_workers:n autovacuum_multixact_freeze_max_age:n autovacuum_naptime:t autovacuum_vacuum_cost_delay:t
		autovacuum_vacuum_cost_limit:n autovacuum_vacuum_insert_scale_factor:n autovacuum_vacuum_insert_threshold:n autovacuum_vacuum_scale_factor:n
		autovacuum_vacuum_threshold:n autovacuum_work_mem:s backend_flush_after:s backslash_quote backtrace_functions bgwriter_delay:t
		bgwriter_flush_after:s bgwriter_lru_maxpages:n bgwriter_lru_multiplier:n bonjour:b bonjour_name bytea_output check_function_bodies:b
		checkpoint_completion_target:n checkpoint_flush_after:s checkpoint_timeout:t checkpoint_warning:t client_connection_check_interval:t client_encoding
		client_min_messages cluster_name commit_delay:n commit_siblings:n compute_query_id config_file constraint_exclusion cpu_index_tuple_cost:n
		cpu_operator_cost:n cpu_tuple_cost:n cursor_tuple_fraction:n data_directory data_sync_retry:b datestyle deadlock_timeout:t debug_discard_caches:n
		debug_pretty_print:b debug_print_parse:b debug_print_plan:b debug_print_rewritten:b default_statistics_target:n default_table_access_method
		default_tablespace default_text_search_config default_toast_compression default_transaction_deferrable:b default_transaction_isolation
		default_transaction_read_only:b default_with_oids dynamic_library_path dynamic_shared_memory_type effective_cache_size:s effective_io_concurrency:n
		enable_async_append:b enable_bitmapscan:b enable_gathermerge:b enable_hashagg:b enable_hashjoin:b enable_incremental_sort:b enable_indexonlyscan:b
		enable_indexscan:b enable_material:b enable_memoize:b enable_mergejoin:b enable_nestloop:b enable_parallel_append:b enable_parallel_hash:b
		enable_partition_pruning:b enable_partitionwise_aggregate:b enable_partitionwise_join:b enable_seqscan:b enable_sort:b enable_tidscan:b
		event_source exit_on_error:b external_pid_file extra_float_digits:n from_collapse_limit:n fsync:b full_page_writes:b geqo:b
		geqo_effort:n geqo_generations:n geqo_pool_size:n geqo_seed:n geqo_selection_bias:n geqo_threshold:n gin_fuzzy_search_limit:n
		gin_pending_list_limit:s hash_mem_multiplier:n hba_file hot_standby:b hot_standby_feedback:b huge_page_size:s huge_pages ident_file
		idle_in_transaction_session_timeout:t idle_session_timeout:t ignore_checksum_failure:b ignore_invalid_pages:b ignore_system_indexes:b intervalstyle
		jit:b jit_above_cost:n jit_debugging_support:b jit_dump_bitcode:b jit_expressions:b jit_inline_above_cost:n jit_optimize_above_cost:n
		jit_profiling_support:b jit_provider jit_tuple_deforming:b join_collapse_limit:n krb_caseins_users:b krb_server_keyfile lc_messages lc_monetary
		lc_numeric lc_time listen_addresses lo_compat_privileges:b local_preload_libraries lock_timeout:t log_autovacuum_min_duration:t log_checkpoints:b
		log_destination log_directory log_disconnections:b log_duration:b log_error_verbosity log_executor_stats:b log_file_mode:n log_filename
		log_hostname:b log_line_prefix log_lock_waits:b log_min_duration_sample:t log_min_duration_statement:t log_min_error_statement log_min_messages
		log_parameter_max_length:s log_parameter_max_length_on_error:s log_parser_stats:b log_planner_stats:b log_recovery_conflict_waits:b
		log_replication_commands:b log_rotation_age:t log_rotation_size:s log_startup_progress_interval:t log_statement log_statement_sample_rate:n
		log_statement_stats:b log_temp_files:s log_timezone log_transaction_sample_rate:n log_truncate_on_rotation:b logging_collector:b
		logical_decoding_work_mem:s maintenance_io_concurrency:n maintenance_work_mem:s max_connections:n max_files_per_process:n
		max_locks_per_transaction:n max_logical_replication_workers:n max_parallel_maintenance_workers:n max_parallel_workers:n
		max_parallel_workers_per_gather:n max_pred_locks_per_page:n max_pred_locks_per_relation:n max_pred_locks_per_transaction:n
		max_prepared_transactions:n max_replication_slots:n max_slot_wal_keep_size:s max_stack_depth:s max_standby_archive_delay:t
		max_standby_streaming_delay:t max_sync_workers_per_subscription:n max_wal_senders:n max_wal_size:s max_worker_processes:n
		min_dynamic_shared_memory:s min_parallel_index_scan_size:s min_parallel_table_scan_size:s min_wal_size:s parallel_leader_participation:b
		parallel_setup_cost:n parallel_tuple_cost:n password_encryption plan_cache_mode port:n post_auth_delay:t pre_auth_delay:t primary_conninfo
		primary_slot_name quote_all_identifiers:b random_page_cost:n recovery_end_command recovery_init_sync_method recovery_min_apply_delay:t
		recovery_prefetch recovery_target recovery_target_action recovery_target_inclusive:b recovery_target_lsn recovery_target_name recovery_target_time
		recovery_target_timeline recovery_target_xid recursive_worktable_factor:n remove_temp_files_after_crash:b restart_after_crash:b restore_command
		restrict_nonsystem_relation_kind role row_security:b search_path seed seq_page_cost:n session_authorization session_preload_libraries
		session_replication_role shared_buffers:s shared_memory_type shared_preload_libraries sort_mem ssl:b ssl_ca_file ssl_cert_file ssl_ciphers
		ssl_crl_dir ssl_crl_file ssl_dh_params_file ssl_ecdh_curve ssl_key_file ssl_max_protocol_version ssl_min_protocol_version ssl_passphrase_command
		ssl_passphrase_command_supports_reload:b ssl_prefer_server_ciphers:b ssl_renegotiation_limit standard_conforming_strings:b statement_timeout:t
		stats_fetch_consistency superuser_reserved_connections:n synchronize_seqscans:b synchronous_commit synchronous_standby_names syslog_facility
		syslog_ident syslog_sequence_numbers:b syslog_split_messages:b tcp_keepalives_count:n tcp_keepalives_idle:t tcp_keepalives_interval:t
		tcp_user_timeout:t temp_buffers:s temp_file_limit:s temp_tablespaces timezone timezone_abbreviations trace_notify:b trace_sort:b track_activities:b
		track_activity_query_size:s track_commit_timestamp:b track_counts:b track_functions track_io_timing:b track_wal_io_timing:b transaction_deferrable:b
		transaction_isolation transaction_read_only:b transform_null_equals:b unix_socket_directories unix_socket_group unix_socket_permissions:n
		update_process_title:b vacuum_cost_delay:t vacuum_cost_limit:n vacuum_cost_page_dirty:n vacuum_cost_page_hit:n vacuum_cost_page_miss:n
		vacuum_failsafe_age:n vacuum_freeze_min_age:n vacuum_freeze_table_age:n vacuum_mem vacuum_multixact_failsafe_age:n vacuum_multixact_freeze_min_age:n
		vacuum_multixact_freeze_table_age:n wal_buffers:s wal_compression wal_consistency_checking wal_decode_buffer_size:s wal_init_zero:b wal_keep_size:s
		wal_level wal_log_hints:b wal_receiver_create_temp_slot:b wal_receiver_status_interval:t wal_receiver_timeout:t wal_recycle:b
		wal_retrieve_retry_interval:t wal_sender_timeout:t wal_skip_threshold:s wal_sync_method wal_writer_delay:t wal_writer_flush_after:s work_mem:s
		xmlbinary xmloption zero_damaged_pages:b`,
	{16, 19}: `
		createrole_self_grant debug_io_direct debug_logical_replication_streaming debug_parallel_query enable_presorted_aggregate:b file_extend_method
		gss_accept_delegation:b icu_validation_level max_parallel_apply_workers_per_subscription:n reserved_connections:n scram_iterations:n
		send_abort_for_crash:b send_abort_for_kill:b vacuum_buffer_usage_limit:s`,
	{17, 19}: `
		allow_alter_system:b commit_timestamp_buffers:s enable_group_by_reordering:b event_triggers:b io_combine_limit:s max_notify_queue_pages:n
		multixact_member_buffers:s multixact_offset_buffers:s notify_buffers:s serializable_buffers:s subtransaction_buffers:s summarize_wal:b
		sync_replication_slots:b synchronized_standby_slots trace_connection_negotiation:b transaction_buffers:s transaction_timeout:t
		wal_summary_keep_time:t`,
	{18, 18}: `
		io_workers:n`,
	{18, 19}: `
		autovacuum_vacuum_max_threshold:n autovacuum_worker_slots:n enable_distinct_reordering:b enable_self_join_elimination:b extension_control_path
		file_copy_method idle_replication_slot_timeout:t io_max_combine_limit:s io_max_concurrency:n io_method log_connections
		log_lock_failures:b max_active_replication_origins:n md5_password_warnings:b oauth_validator_libraries output_plugin_libraries ssl_groups
		ssl_tls13_ciphers track_cost_delay_timing:b vacuum_max_eager_freeze_failure_rate:n vacuum_truncate:b`,
	{19, 19}: `
		autovacuum_analyze_score_weight:n autovacuum_freeze_score_weight:n autovacuum_max_parallel_workers:n autovacuum_multixact_freeze_score_weight:n
		autovacuum_vacuum_insert_score_weight:n autovacuum_vacuum_score_weight:n debug_print_raw_parse:b enable_eager_aggregate:b hosts_file
		io_max_workers:n io_min_workers:n io_worker_idle_timeout:t io_worker_launch_interval:t log_autoanalyze_min_duration:t
		max_repack_replication_slots:n min_eager_agg_group_size:n password_expiration_warning_threshold:t ssl_sni:b timing_clock_source
		wal_sender_shutdown_timeout:t`,
}
