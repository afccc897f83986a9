defaults:
  source: cmic
  target: lake
  pattern: incremental_by_watermark
  deletes: soft          # a row that the account may no longer see looks like a deleted one
  deletes_every: 1d

loads:
  # A row's update date is null until its first change, so each watermark falls back on the other.
  companies:
    endpoint:
      path: glrestapi/rest/v1/glcompany
      since: {finder: selectByDate, param: auditDate}
    keys: [CompVUuid]
    watermark: [CompIuUpdateDate, CompIuCreateDate]

  vendors:
    endpoint:
      path: ap-rest-api/rest/1/apvendor
      since: {finder: selectByDate, param: auditDate}
    keys: [BpvenVUuid]
    watermark: [BpvenIuUpdateDate, BpvenIuCreateDate]
    tags: [ap]

  # With no finder, the style filters with `q`. Windows keep the first load's offsets small.
  vouchers:
    endpoint:
      path: ap-rest-api/rest/1/apallvouchers
      since: {window: 365d}
    keys: [VouNum]
    watermark: [VouIuUpdateDate, VouIuCreateDate]
    start_at: 2020-01-01
    deletes_every: 0
    tags: [ap]

  # One request for each voucher that changed: finder=ByVoucher;VouNum=...
  voucher_lines:
    endpoint:
      path: ap-rest-api/rest/1/apvoucherlines
      parent: vouchers
      parents: changed
      finder: ByVoucher
    pattern: snapshot_merge
    keys: [VouNum, LineNum]
    tags: [ap]
