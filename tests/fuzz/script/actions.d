#pragma D option strsize=32
#pragma D option flowindent
tick-1s, syscall::read:return /arg0 != -1/ {
	@a[probefunc, arg0] = quantize(arg1, 2); @b[probefunc, arg0] = avg(arg2);
	@c[ustack(2), umod(arg0)] = llquantize(arg2, 10, 0, 4, 20); @d = lquantize(arg1, -4, 4);
	self->s[arg0] = strjoin(basename("/a/b"), substr(lltostr(arg1, 16), -3, 2));
	n = speculation();
}
tick-1s { speculate(n); trace(strtok(cleanpath("/a/../b"), "/")); trace(fds[arg0].fi_name); }
tick-1s { commit(n); }
ERROR { printf("%d %Y\n", arg4 / arg0, walltimestamp); }
END { normalize(@b, 2); trunc(@c, -1); printa("%s %d %@d %@5x\n", @a, @b); setopt("quiet"); }
