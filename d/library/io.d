/* The io provider, and the probes of vminfo and sysinfo that count transfers.
 *
 * A bio no longer has its size and place when it ends, so they are noted at its start. A probe has
 * them as arg0 to arg8: the bio, the device, the inode, b_flags, the size, the sector on the whole
 * disk, the errno, the offset in the file, and the function that ends it. */

enum __contents { __UNKNOWN, __FILE_PAGES, __PROGRAM_PAGES, __SWAP_PAGES, __METADATA, __DIRECT };

struct __transfer {
	struct `bio *bio;
	struct `block_device *device;
	struct `inode *inode;
	struct `task_struct *task;
	void *ending;
	uint64_t sector, offset;
	uint32_t size, flags;
	enum __contents contents;
};

this struct __transfer __io;
this struct `bio *__bio;
this struct `bio_vec *__piece;
this struct `folio *__folio;
this struct `kiocb *__request;
this struct `inode *__inode;
this uint64_t __bits;

inline int __is_program[struct `inode *I] = I->i_mode & 0111;

/* The owner of a bio may keep anything in bi_private, so each step from there is checked. */
inline void __describe_direct[struct `iomap_dio *D] = {
	if (__peek(&D->submit.waiter) == (long)curthread) {
		this->__request = (struct `kiocb *)__peek(&D->iocb);
		this->__inode = (struct `inode *)
			__peek(&((struct `file *)__peek(&this->__request->ki_filp))->f_inode);
		if (this->__inode && (long)this->__inode ==
		    __peek(&((struct `address_space *)__peek(&this->__inode->i_mapping))->host)) {
			this->__io.contents = __DIRECT;
			this->__io.inode = this->__inode;
			this->__io.offset = this->__request->ki_pos + D->size - this->__io.size;
			this->__io.flags = this->__io.flags & ~B_ASYNC |
				(this->__request->ki_complete ? B_ASYNC : 0);
		}
	}
};

/* Where a page does not point to its folio, only the first one's is known. */
inline struct `folio *__folio_of[struct `page *P] = (struct `folio *)__either(
	P->compound_head & 1 ? P->compound_head - 1 : (uint64_t)P,
	P->compound_info & 1 ? 0 : (uint64_t)P);

/* A page that is being read or written for its own sake is locked or under writeback. Any other is
 * a program's buffer, and its mapping says nothing of where the data goes. The low bits of a
 * mapping are set if the page is anonymous. */
inline void __describe_page[struct `page *P] = {
	this->__bits = *(uint64_t *)this->__folio;
	this->__inode = (long)this->__folio->mapping & 3 ? NULL :
		(struct `inode *)__peek(&this->__folio->mapping->host);
	if (this->__inode && (__peek(&this->__inode->i_mode) & 0170000) == 0060000) {
		this->__io.contents = __METADATA;
	} else if (!(this->__bits & (1L << `PG_locked | 1L << `PG_writeback))) {
		if (this->__bits >> `PG_swapbacked & 1)
			this->__io.contents = __DIRECT;
	} else if (this->__bits >> `PG_swapbacked & 1) {
		this->__io.contents = __SWAP_PAGES;
	} else if (this->__inode) {
		this->__io.contents = __is_program[this->__inode] ? __PROGRAM_PAGES : __FILE_PAGES;
		this->__io.inode = this->__inode;
		this->__io.offset = __page_size * (this->__folio->index + (P - (struct `page *)this->__folio)) +
			this->__piece->bv_offset +
			__either(this->__bio->bi_iter.bi_bvec_done, this->__bio->bi_iter.bi_offset);
	}
};

/* Fills this->__io from the site's bio. Its size is 0 unless it reads or writes data. */
inline void __describe = {
	this->__bio = __site(0);
	this->__bits = this->__bio->bi_opf;
	this->__io.size = (this->__bits & 0xff) <= `REQ_OP_WRITE ? this->__bio->bi_iter.bi_size : 0;
	this->__io.contents = __UNKNOWN;
	if (this->__io.size) {
		this->__io.bio = this->__bio;
		this->__io.task = curthread;
		this->__io.device = this->__bio->bi_bdev;
		this->__io.sector = this->__bio->bi_iter.bi_sector;
		this->__io.ending = (void *)this->__bio->bi_end_io;
		this->__io.inode = NULL;
		this->__io.offset = -1;
		this->__io.flags = (this->__bits & 0xff) == `REQ_OP_WRITE ?
			B_WRITE | (this->__bits >> `__REQ_SYNC & 1 ? 0 : B_ASYNC) :
			B_READ | (this->__bits >> `__REQ_RAHEAD & 1 ? B_ASYNC : 0);
		__either(__describe_direct[this->__bio->bi_private], 0);
		if (!this->__io.contents) {
			this->__piece = this->__bio->bi_io_vec + this->__bio->bi_iter.bi_idx;
			if (this->__folio = __folio_of[this->__piece->bv_page])
				__describe_page[this->__piece->bv_page];
		}
		if (this->__io.contents == __DIRECT)
			this->__io.flags = this->__io.flags | B_PHYS;
		else if (this->__io.contents && this->__io.contents != __METADATA)
			this->__io.flags = this->__io.flags | B_PAGEIO;
	}
};

inline void __fire_transfer[int FLAGS, int ERROR] = {
	__fire(this->__io.bio, this->__io.device, this->__io.inode, this->__io.flags | FLAGS,
		this->__io.size, this->__io.sector, ERROR, this->__io.offset, this->__io.ending);
};

/* For the probes that count transfers in one direction. KINDS has a bit for each __contents. */
inline void __count_transfer[int DIRECTION, int KINDS, int BY_PAGES] = {
	__describe;
	if (this->__io.size && this->__io.flags & DIRECTION && KINDS >> this->__io.contents & 1)
		__fire(BY_PAGES ? (this->__io.size + __page_size - 1) / __page_size : 1);
};

enum { __ANY_PAGES = 1 << __FILE_PAGES | 1 << __PROGRAM_PAGES | 1 << __SWAP_PAGES };

/* ---- The end of a transfer ---- */

struct __transfer __transfers[struct `bio *];

inline void __note_transfer = {
	__describe;
	if (this->__io.size)
		__transfers[this->__bio] = this->__io;
};

/* A bio that has been split is ended once for each part. The last of those may be the end of the
 * part itself, whose bi_private then leads to the whole. */
inline int __is_chained[struct `bio *B] = B->bi_flags >> `BIO_CHAIN & 1;
inline int __ends_now[struct `bio *B] = !__is_chained[B] || B->__bi_remaining.counter == 1;
inline struct `bio *__ending = __site(0);
inline struct `bio *__whole = __ending->bi_private;
inline int __ends_itself = __transfers[__ending].size && __ends_now[__ending];
inline int __ends_whole = __transfers[__whole].size && __ends_now[__ending] &&
	__is_chained[__whole] && __ends_now[__whole];

inline int __errno_of[int STATUS] =
	STATUS == 1 ? EOPNOTSUPP : STATUS == 2 ? ETIMEDOUT : STATUS == 3 ? ENOSPC : EIO;

inline void __fire_done[struct `bio *B] = {
	this->__io = __transfers[B];
	this->__bits = B->bi_status ? B->bi_status : __ending->bi_status;
	if (this->__bits)
		__fire_transfer[B_DONE | B_ERROR, __errno_of[this->__bits]];
	else
		__fire_transfer[B_DONE, 0];
};

inline void __forget_ended = {
	if (__ends_whole)
		__transfers[__whole] = 0;
	if (__ends_itself)
		__transfers[__ending] = 0;
};

/* ---- Waits ----
 * A thread waits for direct I/O from its first bio until it has the result, whether or not it has to
 * sleep. Any other sleep for I/O is put down to its latest transfer, if that is still under way. */

enum __waiting { __NOT_WAITING, __SLEEPING, __AWAITING_DIRECT };

self enum __waiting __waiting;
self struct __transfer __awaited;
self struct `bio *__latest;

inline int __starts_direct_wait = !self->__waiting && this->__io.size && this->__io.inode &&
	(this->__io.flags & (B_PHYS | B_ASYNC)) == B_PHYS;

inline void __note_own_transfer = {
	__describe;
	if (this->__io.size)
		self->__latest = this->__bio;
	if (__starts_direct_wait) {
		self->__waiting = __AWAITING_DIRECT;
		self->__awaited = this->__io;
	}
};

inline void __note_sleep = {
	if (!self->__waiting) {
		self->__waiting = __SLEEPING;
		self->__awaited = __transfers[__transfers[self->__latest].task == curthread ?
			self->__latest : NULL];
	}
};

inline void __fire_wait[int WAITING, int FLAGS] = {
	if (self->__waiting == WAITING) {
		this->__io = self->__awaited;
		__fire_transfer[FLAGS, 0];
	}
};

inline void __end_wait[int WAITING] = {
	if (self->__waiting == WAITING)
		self->__waiting = __NOT_WAITING;
};

/* ---- Translators. The bio may have been freed by now, so they never read it. ---- */

inline struct `block_device *__device = (struct `block_device *)arg1;

translator bufinfo_t < struct `bio *B > {
	b_flags = arg3;
	b_bcount = arg4;
	b_bufsize = arg4;
	b_addr = NULL;
	b_blkno = arg5;
	b_lblkno = __device ? arg5 - __device->bd_start_sect : 0;
	b_resid = arg6 ? arg4 : 0;
	b_error = arg6;
	b_edev = __device ? __device->bd_dev : 0;
	b_iodone = (caddr_t)arg8;
};

inline string __block_name[struct `block_device *D] = stringof(D->bd_device.kobj.name);

translator devinfo_t < struct `block_device *D > {
	dev_major = D ? getmajor(D->bd_dev) : 0;
	dev_minor = D ? getminor(D->bd_dev) : 0;
	dev_instance = 0;
	dev_name = D ? stringof(D->bd_disk->disk_name) : "<none>";
	dev_statname = D ? __block_name[D] : "<none>";
	dev_pathname = D ? strjoin("/dev/", __block_name[D]) : "<none>";
};

/* An inode may have several names, and its file system several mounts. These give the first. */
inline struct `mount *__first_mount[struct `super_block *S] = __either(
	S->s_mounts.next == &S->s_mounts ? NULL :
		(struct `mount *)((char *)S->s_mounts.next - offsetof(struct `mount, mnt_instance)),
	S->s_mounts);

inline long __alias_offset =
	__either(offsetof(struct `dentry, d_u), offsetof(struct `dentry, d_alias));

inline string __path_of[struct `inode *I] = !I ? "<none>" :
	(this->__bits = (uint64_t)I->i_dentry.first) ?
	__path_at[__first_mount[I->i_sb], (struct `dentry *)(this->__bits - __alias_offset)] : "<unknown>";

translator fileinfo_t < struct `inode *I > {
	fi_name = basename(__path_of[I]);
	fi_dirname = (this->__path = __path_of[I], __folder[this->__path]);
	fi_pathname = __path_of[I];
	fi_offset = I ? arg7 : -1;
	fi_fs = I ? stringof(I->i_sb->s_type->name) : "<none>";
	fi_mount = I ? __mount_point[__first_mount[I->i_sb]] : "<none>";
	fi_oflags = 0;
};
