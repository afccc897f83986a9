name: cmic

connections:
  cmic:
    type: rest
    style: oracle_adf
    base_url: https://cmic.example.com/cmictest
    auth: {type: basic, user: {secret: CMIC_USER}, password: {secret: CMIC_PASSWORD}}
    # CMiC allows each IP address 15 requests a second, 5 at a time, and cuts one off after 60 s.
    rate_limit: 15/second
    max_parallel: 5
    request_timeout: 70s
  lake: {type: delta, path: lake}

stages: [raw]

batches:
  everything: {stages: [raw], schedule: "0 3 * * *"}
  payables: {stages: [raw], select: ["tag:ap"], schedule: "*/15 * * * *"}

environments:
  prod:
    protected: true
    connections:
      cmic: {base_url: https://cmic.example.com/cmicprod}
      lake: {path: lake_prod}
