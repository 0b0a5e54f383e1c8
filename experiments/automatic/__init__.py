"""The automatic recipe: what `finetune` does when neither weights nor a network are named."""
