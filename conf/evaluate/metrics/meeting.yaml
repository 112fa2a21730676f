names: [der, wer]
recogniser: openai/whisper-base
