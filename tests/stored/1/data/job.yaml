
config:
  process:
    - model: {name_or_path: samples/minute}
      datasets:
        - folder_path: data/rows.jsonl
          default_caption: "yes"
          caption_dropout_rate: 0.5
        - {folder_path: data/notes, is_reg: true}
      network: {pretrained_lora_path: data/start, dropout: 0.2}
      train:
        steps: 7
        batch_size: 2
        lr: 0.05
        validation_fraction: 0.2
        validate_every: 2
        ema_config: {use_ema: true}
      sample: {prompts: [cat], sample_steps: 2, sample_every: 0}
