loads:
  prices:                       # each file once; a corrected file replaces its own rows
    files: prices/*.csv
    pattern: append
    expect: {max_rejected: 5}
  stock:                        # one workbook, saved over and over
    files: stock/stock.xlsx
    format: {sheet: Stock}
    pattern: snapshot_merge
    keys: [SKU]
  shipments:                    # events; the newest of each shipment is kept
    files: shipments/*.jsonl
    pattern: incremental_by_watermark
    keys: [id]
    watermark: updated
