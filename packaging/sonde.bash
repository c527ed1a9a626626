# shellcheck shell=bash
# Completion for sonde(1). `sonde complete` prints a kind, and then the candidates.

_sonde() {
	local -a before after answer
	local current piece line

	# Split the line here, since COMP_WORDS is also split at the colon of libc:malloc.
	line=${COMP_LINE:0:COMP_POINT}
	read -ra before <<<"${line//[\'\"]/}"
	[[ $line == *[[:space:]] ]] && before+=('')
	line=${COMP_LINE:COMP_POINT}
	read -ra after <<<"${line//[\'\"]/}"
	[[ $line == [^[:space:]]* ]] && after=("${after[@]:1}")
	current=${before[-1]}
	piece=${2#[:=]}

	mapfile -t answer < <("${1/#\~\//$HOME/}" complete $((${#before[@]} - 1)) \
		"${before[@]}" "${after[@]}" 2>/dev/null)
	COMPREPLY=()
	case ${answer[0]-} in
	words)
		for line in "${answer[@]:1}"; do
			line=${line%%$'\t'*}
			COMPREPLY+=("${line:${#current}-${#piece}}")
		done
		;;
	commands)
		compopt -o filenames
		mapfile -t COMPREPLY < <(compgen -c -- "$piece")
		;;
	*) compopt -o default ;;
	esac
}

complete -F _sonde sonde
