format_version: 1
job: train
config:
  name: run
  process:
  - type: text_trainer
    training_folder: 'SAMPLE_ROOT'
    device: auto
    model:
      quantize: null
      quantize_te: null
      quantize_kwargs:
        exclude: []
      name_or_path: 'samples/minute'
    datasets:
    - folder_path: 'SAMPLE_ROOT/data/rows.jsonl'
      validation_path: null
      columns:
        messages: null
        prompt: null
        input: null
        completion: null
        chosen: null
        rejected: null
        history: null
        system: null
        tools: null
        text: null
      default_caption: 'yes'
      caption_dropout_rate: 0.5
      mask_min_value: 0.0
      is_reg: false
      network_weight: 1.0
    - folder_path: 'SAMPLE_ROOT/data/notes'
      validation_path: null
      columns:
        messages: null
        prompt: null
        input: null
        completion: null
        chosen: null
        rejected: null
        history: null
        system: null
        tools: null
        text: null
      default_caption: ''
      caption_dropout_rate: 0.0
      mask_min_value: 0.0
      is_reg: true
      network_weight: 1.0
    network:
      type: lora
      linear: null
      linear_alpha: null
      use_rslora: null
      dropout: 0.2
      layers: null
      modules: null
      pretrained_lora_path: 'SAMPLE_ROOT/data/start'
    objective:
      type: auto
      beta: null
      margin: null
      temperature: null
      sft_weight: null
      teacher:
        quantize: null
        quantize_te: null
        quantize_kwargs:
          exclude: []
        name_or_path: null
      code: null
    train:
      steps: 7
      epochs: null
      batch_size: 2
      gradient_accumulation: 1
      replay_ratio: 0.25
      lr: 0.05
      lr_scheduler: linear
      warmup_steps: 0
      optimizer: adamw
      optimizer_params:
        weight_decay: 0.0
        betas:
        - 0.9
        - 0.999
        eps: 1.0e-08
      max_grad_norm: 1.0
      ema_config:
        use_ema: true
        ema_decay: 0.99
      max_length: 2048
      validation_fraction: 0.2
      validate_every: 2
      early_stopping_patience: 0
      early_stopping_min_delta: 0.0
      shuffle: true
      seed: 0
      dtype: f32
      gradient_checkpointing: null
      memory_limit_gib: null
    save:
      dtype: f32
      save_every: 0
      max_step_saves_to_keep: 4
      push_to_hub: false
      hf_repo_id: null
      hf_private: true
    sample:
      prompts:
      - cat
      held_out_prompts: 0
      sample_every: 0
      sample_steps: 2
      sampler: greedy
      seed: 0
      walk_seed: false
      neg: ''
      guidance_scale: 1.0
meta: null
