"""The Dask graphs of volumes that are not in memory. Import these modules late, as Dask is slow.

A volume of 1 TB has 120,000 chunks. Whatever the client or the scheduler does for each of them is
serial, so it is kept small in three ways:

- A layer makes a task only when the task is needed (`layer`, `selection`, `halo`).
- All that a computation wants from a chunk is collected in one place (`collection`), and all steps
  for that chunk are fused into one task (`fusion`).
- If there are very many chunks, a task covers a region of them, and builds its own graph
  (`passes`).
"""
