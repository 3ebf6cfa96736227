# The sandbox's demonstration site. Its tenants reserve at most half of each GPU model.
tiers:
  flexible: {grace_seconds: 2, min_run_seconds: 0}
  reclaimable: {grace_seconds: 10}  # for a preempted replica to finish its streams

tenants:
  - slug: aurora
    name: Aurora Labs
    brand: {color: "#4f46e5"}
    billing: {name: Aurora Labs GmbH, tax_percent: 19}
    members:
      owner@aurora.example: owner
      billing@aurora.example: billing
    contracts:
      - reference: AURORA-1
        starts: 2025-01-01
        ends: 2045-01-01
        currency: EUR
        reserved: {h100: 16, l40s: 4}
        burst: 32
        priority: 60
        prices:
          h100: {guaranteed: "2.10", flexible: "2.80", reclaimable: "0.95"}
          default: {guaranteed: "0.90", flexible: "1.25", reclaimable: "0.45"}
        other_prices:
          input_tokens: "0.10"
          output_tokens: "0.40"
          cpu: "0.03"
          storage: "0.02"
          fee: {Managed service: "750"}
        purchase_order: PO-2025-114
    projects:
      - slug: imaging
        name: Imaging
        description: Image models, from pre-training to evaluation.
        members:
          owner@aurora.example: admin
          researcher@aurora.example: member
        token_budgets: {day: 2000000, week: 10000000}
      - slug: speech
        name: Speech
        description: Recognition and synthesis.
        members:
          owner@aurora.example: admin
          researcher@aurora.example: viewer
        token_budgets: {day: 200000, week: 1000000}

  - slug: northfield
    name: Northfield University
    brand: {color: "#9f1239"}
    members:
      owner@northfield.example: owner
    contracts:
      - reference: NORTHFIELD-1
        starts: 2025-01-01
        ends: 2045-01-01
        currency: GBP
        reserved: {a100: 8}
        burst: 16
        prices:
          default: {guaranteed: "0.70", flexible: "1.00", reclaimable: "0.30"}
    projects:
      - slug: climate
        name: Climate
        description: Regional weather and climate models.
        members:
          owner@northfield.example: admin
          student@northfield.example: member
        token_budgets: {day: 500000, week: 2000000}

models:
  - name: smollm2
    description: A tiny chat model, which the sandbox runs on the CPU.
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    engine: llama.cpp
    serving: on-demand
    max_replicas: 2
    idle_seconds: 60
    context: 4096
    config:  # from its config.json, so that the sandbox starts without the hub
      model_type: llama
      hidden_size: 576
      intermediate_size: 1536
      num_hidden_layers: 30
      num_attention_heads: 9
      num_key_value_heads: 3
      max_position_embeddings: 8192
      vocab_size: 49152
      tie_word_embeddings: true
      torch_dtype: bfloat16
