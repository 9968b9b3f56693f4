/* The two kernels. Each work-item takes one record of the mailbox. */

KERNEL(data_init, BUFFERS) {
  Vm vm;
  OPEN_LANE(&vm, WORK_ITEM);
  initialise(&vm);
}

/* Delivers the host's orders, then runs each lane until it stops or its slice is over. */
KERNEL(wasm_entry, BUFFERS) {
  DECLARE_BALLOT(ballot);
  Vm vm;
  OPEN_LANE(&vm, WORK_ITEM);
  do exchange(&vm);
  while (claim_wanted_blocks(&vm, ballot));
  Tally tally = begin_slice(&vm);
  end_slice(&vm, &tally, run_slice(&vm, &tally, vm.lane->slice, ballot));
}
