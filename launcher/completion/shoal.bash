# shellcheck shell=bash
# Completes shoal and shoal-run. It reads their --help, so it knows every flag of the installed version.

# In a SLURM step, these variables would make shoal wait for other ranks.
_shoal_help() { env -u PMIX_RANK -u PMI_RANK -u OMPI_COMM_WORLD_SIZE "$@" --help 2>/dev/null; }

# _shoal_candidates PROGRAM WORD...: what may follow those words. It prints nothing where a file may.
_shoal_candidates() {
  local program=$1 shoal=$1 previous=${*: -1} commands command='' word help
  [[ $program != *shoal-run ]] || shoal=${SHOAL_PROGRAM:-shoal}
  commands=$(_shoal_help "$shoal" | sed -n '/^Subcommands:/I,/^$/s/^  \([a-z]\+\)  .*/\1/p')
  for word in "${@:2}"; do
    [[ -n $command ]] || ! grep -qxF -e "$word" <<<"$commands" || command=$word
  done
  if [[ -n $command ]]; then help=$(_shoal_help "$shoal" "$command"); else help=$(_shoal_help "$program"); fi
  help=$(sed -n '/^Example/q; s/^ \+\(-[^ ]*\( [^ ]\+\)*\).*/\1/p' <<<"$help")

  local flag='(^|[ ,])'"$previous"' ([^ ,-][^ ]*)' line
  while [[ $previous =~ ^-[a-z-]+$ ]] && read -r line; do
    [[ $line =~ $flag ]] || continue
    word=${BASH_REMATCH[2]}
    [[ $word =~ [A-Z] ]] || tr '{},|' '\n' <<<"$word"
    return
  done <<<"$help"
  [[ -n $command ]] || echo "$commands"
  grep -oE -- '--[a-z][a-z-]+' <<<"$help"
}

_shoal_complete() {
  local candidates
  candidates=$(_shoal_candidates "${COMP_WORDS[@]:0:COMP_CWORD}")
  mapfile -t COMPREPLY < <(compgen -W "$candidates" -- "${COMP_WORDS[COMP_CWORD]}")
}

complete -o default -F _shoal_complete shoal shoal-run
