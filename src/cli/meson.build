subdir('page')

command_main = files('main.c')
command_sources = page_sources + files(
  # The commands.
  'doctor.c',
  'export.c',
  'path.c',
  'replay.c',
  'report.c',
  'run.c',
  'top.c',

  # Logs and CSV files, as paired events.
  'input/format_csv.c',
  'input/format_log.c',
  'input/json_in.c',
  'input/lines.c',
  'input/origin.c',
  'input/progress.c',
  'input/reader.c',
  'input/spreadsheet.c',

  # Names for a log's frames, and which of them to blame.
  'stacks/debug_info.c',
  'stacks/place.c',
  'stacks/stacks.c',
  'stacks/symbols.c',

  # What is drawn, kept in bounded memory.
  'plots/bands.c',
  'plots/layout.c',
  'plots/series.c',

  # What the events add up to: accounts, holders and advice.
  'analysis/account.c',
  'analysis/advice.c',
  'analysis/caching.c',
  'analysis/cards.c',
  'analysis/detail.c',
  'analysis/failures.c',
  'analysis/holders.c',
  'analysis/job.c',
  'analysis/notes.c',
  'analysis/process.c',
  'analysis/runs.c',
  'analysis/samples.c',
  'analysis/shortage.c',
  'analysis/tensors.c',

  # The analysis as text, as JSON and as a page, whose script is in page/.
  'report/html.c',
  'report/json.c',
  'report/json_holders.c',
  'report/json_verdict.c',
  'report/page_data.c',
  'report/text.c',
  'report/text_account.c',
  'report/text_holders.c',
  'report/text_runs.c',

  # Running and killed processes, from their status files.
  'status/last_state.c',
  'status/metrics.c',
  'status/rows.c',
  'status/statuses.c',
  'status/table.c',

  # Other tools' formats.
  'export/exporters.c',
  'export/mxnet.c',
  'export/perfetto.c',
  'export/pickle.c',
  'export/rmm.c',
  'export/torch.c',

  # A run's calls, made again on the real pool.
  'replay/model.c',
  'replay/replay.c',

  # Starting a program with the library preloaded.
  'launch/library.c',
  'launch/probe.c',
  'launch/scratch.c',
  'launch/supervise.c',

  # What any of the others may use.
  'common/draft.c',
  'common/host.c',
  'common/json_out.c',
  'common/json_stream.c',
  'common/options.c',
  'common/output.c',
  'common/proc.c',
  'common/words.c',
)
